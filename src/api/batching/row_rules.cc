#include "api/batching/row_rules.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <string_view>

#include "ops/tensor/arguments.h"
#include "ops/tensor/permutation.h"
#include "ops/tensor/symbolic_elements.h"
#include "treadle/extend/attention.h"
#include "treadle/extend/layer.h"

namespace treadle {
namespace {

using RowAxis = std::optional<int64_t>;
using RowRule = RowAxis (*)(const RowQuestion&);

RowAxis axis_if(bool holds, int64_t axis) { return holds ? RowAxis(axis) : std::nullopt; }
int64_t input_rank(const RowQuestion& rows) { return rows.node.input(rows.input)->type.rank(); }
int64_t output_rank(const RowQuestion& rows) { return rows.node.output(rows.output)->type.rank(); }

// The attribute "axis", counted from the front of the first input.
int64_t working_axis(const RowQuestion& rows) {
  return from_front(rows.node.attributes.integer("axis"), rows.node.input(0)->type.rank());
}

// The axes that an input lists, counted from the front of the first input. An absent input lists `otherwise`.
std::optional<Shape> axes_listed(const Node& node, size_t input, const Shape& otherwise) {
  const Value* list = node.input(input);
  if (list == nullptr) return otherwise;
  std::optional<Shape> axes = list->type.elements ? constant_values(*list->type.elements) : std::nullopt;
  if (!axes) return std::nullopt;
  for (int64_t& axis : *axes) axis = from_front(axis, node.input(0)->type.rank());
  return axes;
}

bool lacks_axis(const std::optional<Shape>& axes, int64_t axis) { return axes && std::ranges::count(*axes, axis) == 0; }

RowAxis through_broadcast(const RowQuestion& rows) { return rows.axis + output_rank(rows) - input_rank(rows); }
RowAxis through_first_input(const RowQuestion& rows) { return axis_if(rows.input == 0, rows.axis); }
RowAxis through_first_axes(const RowQuestion& rows) { return axis_if(rows.axis == 0, 0); }
RowAxis through_concat(const RowQuestion& rows) { return axis_if(rows.axis != working_axis(rows), rows.axis); }

// MaxPool's second output counts positions through the whole batch.
RowAxis through_images(const RowQuestion& rows) {
  return axis_if(rows.input == 0 && rows.axis == 0 && rows.output == 0, 0);
}

// A vector is one sample, so its axis holds features.
RowAxis through_samples(const RowQuestion& rows) { return axis_if(rows.axis == 0 && input_rank(rows) > 1, 0); }

RowAxis beside_working_axis(const RowQuestion& rows) {
  return axis_if(rows.input == 0 && rows.axis != working_axis(rows), rows.axis);
}

RowAxis before_working_axis(const RowQuestion& rows) {
  return axis_if(rows.input == 0 && rows.axis < working_axis(rows), rows.axis);
}

RowAxis through_row_formula(const RowQuestion& rows) {
  const RowAxis axis = through_broadcast(rows);
  return axis == rows.node.attributes.integer("axis") ? std::nullopt : axis;
}

RowAxis through_transpose(const RowQuestion& rows) {
  const Shape order = transpose_order(rows.node.attributes, input_rank(rows));
  return std::ranges::find(order, rows.axis) - order.begin();
}

RowAxis through_reduction(const RowQuestion& rows) {
  const std::optional<Shape> axes = axes_listed(rows.node, 1, {});
  if (rows.input != 0 || !lacks_axis(axes, rows.axis) || axes->empty()) return std::nullopt;
  if (rows.node.attributes.flag("keepdims")) return rows.axis;
  int64_t kept = 0;
  for (int64_t axis = 0; axis < rows.axis; ++axis) kept += lacks_axis(axes, axis) ? 1 : 0;
  return kept;
}

RowAxis through_arg_max(const RowQuestion& rows) {
  const bool moves = rows.axis > working_axis(rows) && !rows.node.attributes.flag("keepdims");
  return axis_if(rows.axis != working_axis(rows), moves ? rows.axis - 1 : rows.axis);
}

RowAxis through_cumulative(const RowQuestion& rows) {
  return axis_if(rows.input == 0 && lacks_axis(axes_listed(rows.node, 1, {}), rows.axis), rows.axis);
}

// A slice that keeps the size of an axis takes all of it, in order unless its step is negative.
RowAxis through_slice(const RowQuestion& rows) {
  const Value* steps = rows.node.input(4);
  const auto is_positive = [](Dim step) { return step.range().min > 0; };
  const bool goes_forward =
      steps == nullptr || (steps->type.elements && std::ranges::all_of(*steps->type.elements, is_positive));
  const bool is_untouched = lacks_axis(axes_listed(rows.node, 3, first_axes(input_rank(rows))), rows.axis);
  return axis_if(rows.input == 0 && (goes_forward || is_untouched), rows.axis);
}

// Padding at one end and cropping at the other would keep the size, and shift the rows.
RowAxis through_pad(const RowQuestion& rows) {
  const std::optional<Shape> axes = axes_listed(rows.node, 3, first_axes(input_rank(rows)));
  const std::optional<Dims>& pads = rows.node.input(1)->type.elements;
  if (rows.input != 0 || !axes || !pads) return std::nullopt;
  const auto* listed = std::ranges::find(*axes, rows.axis);
  return axis_if(listed == axes->end() || (*pads)[listed - axes->begin()] == 0, rows.axis);
}

// TensorFlow's modes can shift an axis whose size stays.
RowAxis through_resize(const RowQuestion& rows) {
  const bool can_shift = rows.node.attributes.text("coordinate_transformation_mode").starts_with("tf_");
  return can_shift ? std::nullopt : through_images(rows);
}

RowAxis through_tap_sum(const RowQuestion& rows) { return axis_if(rows.input != 1 && rows.axis == 0, 0); }

RowAxis through_gather(const RowQuestion& rows) {
  const int64_t axis = working_axis(rows);
  if (rows.input == 1) return axis + rows.axis;
  return axis_if(rows.axis != axis, rows.axis < axis ? rows.axis : rows.axis + rows.node.input(1)->type.rank() - 1);
}

RowAxis through_quantized_gather(const RowQuestion& rows) {
  const int64_t axis = from_front(rows.node.attributes.integer("gather_axis"), rows.node.input(0)->type.rank());
  return axis_if(rows.input == 1, axis + rows.axis);
}

// Row i of the result reads row i of the data, so both must have the rows.
RowAxis through_gather_elements(const RowQuestion& rows) {
  if (rows.input > 1 || input_rank(rows) != output_rank(rows)) return std::nullopt;
  const bool is_paired = rows.node.input(0)->type.dim(rows.axis) == rows.node.output()->type.dim(rows.axis);
  return axis_if(is_paired && rows.axis != working_axis(rows), rows.axis);
}

RowAxis through_one_hot(const RowQuestion& rows) {
  const int64_t added = from_front(rows.node.attributes.integer("axis"), output_rank(rows));
  return axis_if(rows.input == 0, rows.axis < added ? rows.axis : rows.axis + 1);
}

RowAxis before_matrices(const RowQuestion& rows) {
  return axis_if(rows.input == 0 && rows.axis < input_rank(rows) - 2, rows.axis);
}

// For operators whose other inputs are weights, or belong to them.
RowAxis through_left_operand(const RowQuestion& rows) {
  if (rows.input != 0 || rows.axis == input_rank(rows) - 1) return std::nullopt;
  return rows.axis + std::max<int64_t>(output_rank(rows) - input_rank(rows), 0);
}

RowAxis through_matmul(const RowQuestion& rows) {
  const bool has_vector = rows.node.input(0)->type.rank() == 1 || rows.node.input(1)->type.rank() == 1;
  if (rows.input == 0) return through_left_operand(rows);
  return !has_vector && rows.axis < input_rank(rows) - 2 ? through_broadcast(rows) : std::nullopt;
}

RowAxis through_gemm(const RowQuestion& rows) {
  if (rows.input == 2) return through_broadcast(rows);
  return axis_if(rows.input == 0 && rows.axis == (rows.node.attributes.flag("transA") ? 1 : 0), 0);
}

RowAxis through_layer(const RowQuestion& rows) {
  if (rows.input >= layer_input::first_operand) return through_broadcast(rows);
  return rows.node.op() == fused_linear ? through_left_operand(rows) : through_images(rows);
}

RowAxis through_attention(const RowQuestion& rows) {
  return axis_if(rows.axis == 0 && (rows.input != attention_input::mask || input_rank(rows) == 4), 0);
}

// With positions, the first axis of the tables is not the batch.
RowAxis through_rotary_embedding(const RowQuestion& rows) {
  const bool is_table = (rows.input == 1 || rows.input == 2) && rows.node.input(3) != nullptr;
  return axis_if(rows.axis == 0 && !is_table, 0);
}

RowAxis through_recurrence(const RowQuestion& rows) {
  constexpr size_t lengths = 4;
  const bool is_batch_first = rows.node.attributes.flag("layout");
  const bool has_batch = rows.input == 0 || (rows.input >= lengths && rows.input <= lengths + 2);
  if (!has_batch || rows.axis != (is_batch_first || rows.input == lengths ? 0 : 1)) return std::nullopt;
  return is_batch_first ? 0 : rows.output == 0 ? 2 : 1;
}

// The indices are flattened into the last axis of the result.
RowAxis through_feature_extractor(const RowQuestion& rows) {
  return rows.input == 0 ? through_samples(rows) : axis_if(rows.axis == 0, output_rank(rows) - 1);
}

std::map<std::string_view, RowRule> row_rules() {
  std::map<std::string_view, RowRule> rules;
  const auto add = [&](RowRule rule, std::initializer_list<std::string_view> operators) {
    for (const std::string_view op : operators) rules[op] = rule;
  };
  add(through_broadcast, {"Expand", "Mean", "RegexFullMatch", "StringConcat", "Sum"});
  add(through_first_input,
      {"Reformat", "Tile", "ai.onnx.ml.Binarizer", "ai.onnx.ml.CategoryMapper", "ai.onnx.ml.LabelEncoder"});
  add(through_first_axes, {"GridSample", "ai.onnx.ml.FeatureVectorizer", "ai.onnx.ml.OneHotEncoder"});
  add(through_images,
      {"AveragePool", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace", "GlobalAveragePool", "GlobalMaxPool",
       "GroupNormalization", "InstanceNormalization", "LRN", "LpPool", "MaxPool", "SpaceToDepth"});
  add(through_samples,
      {"TfIdfVectorizer", "ai.onnx.ml.Imputer", "ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor",
       "ai.onnx.ml.Normalizer", "ai.onnx.ml.SVMClassifier", "ai.onnx.ml.SVMRegressor", "ai.onnx.ml.TreeEnsemble",
       "ai.onnx.ml.TreeEnsembleClassifier", "ai.onnx.ml.TreeEnsembleRegressor"});
  add(beside_working_axis, {"Hardmax", "LogCumSumExp", "LogSoftmax", "Softmax", "Split", "TopK"});
  add(before_working_axis, {"LayerNormalization", "RMSNormalization"});
  add(through_reduction, {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
                          "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"});
  add(through_left_operand, {"BlockQuantizedMatMul", "DequantizeLinear", "MatMulInteger", "QuantizeLinear"});
  add(through_arg_max, {"ArgMax", "ArgMin"});
  add(through_cumulative, {"CumProd", "CumSum"});
  add(through_layer, {fused_convolution, fused_linear});
  add(through_recurrence, {"GRU", "LSTM", "RNN"});
  add(before_matrices, {"Trilu"});
  add(through_attention, {"DotProductAttention"});
  add(through_concat, {"Concat"});
  add(through_feature_extractor, {"ai.onnx.ml.ArrayFeatureExtractor"});
  add(through_gather, {"Gather"});
  add(through_gather_elements, {"BroadcastGatherElements", "GatherElements"});
  add(through_gemm, {"Gemm"});
  add(through_matmul, {"MatMul"});
  add(through_one_hot, {"OneHot"});
  add(through_pad, {"Pad"});
  add(through_quantized_gather, {"BlockQuantizedGather"});
  add(through_resize, {"Resize"});
  add(through_rotary_embedding, {"RotaryEmbedding"});
  add(through_row_formula, {"FusedRows"});
  add(through_slice, {"Slice"});
  add(through_tap_sum, {"ResizedTapSum"});
  add(through_transpose, {"Transpose"});
  return rules;
}

}  // namespace

std::optional<int64_t> follow_rows(const RowQuestion& question) {
  if (question.node.definition().is_elementwise) return through_broadcast(question);
  static const std::map<std::string_view, RowRule> rules = row_rules();
  const auto rule = rules.find(question.node.op());
  return rule != rules.end() ? rule->second(question) : std::nullopt;
}

bool only_states_shape(const Node& node, size_t input) {
  const std::string& op = node.op();
  if (op == "ConstantOfShape") return input == 0;
  if (op == "BroadcastGatherElements") return input == 2;
  if (op == "Resize") return input == 3;
  return input == 1 && (op == "Reshape" || op == "Expand" || op == "Tile");
}

}  // namespace treadle
