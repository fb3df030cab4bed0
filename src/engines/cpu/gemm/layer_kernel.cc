#include "engines/cpu/gemm/layer_kernel.h"

#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/pool/sliding_window.h"

namespace treadle::cpu {

LayerKernel::LayerKernel(const Node& node, InstructionSet set, Requantizes where)
    : program_(EpilogueProgram::of(node, set, where).value_or(EpilogueProgram())),
      input_dtype_(node.input(layer_input::x)->type.dtype),
      is_layer_(is_layer(node)),
      has_integer_bias_(node.input(layer_input::bias) != nullptr &&
                        node.input(layer_input::bias)->type.dtype == DType::int32) {}

std::string LayerKernel::args_format() const {
  return std::string("{t}{ws0}{ws1}{o0}{i0}{i1}{i2}") + (is_layer_ ? "{i3}{i4}{i5}{i6}{i7*}" : "{#0}{#0}{#0}{#0}");
}

bool LayerKernel::epilogue_takes(const Node& node, const Pitches& pitches) const {
  // The tail would run on one short row at a time, which costs more than a copy.
  constexpr int64_t min_tail_columns = 32;
  const int64_t pitch = pitches.output(0);
  const Dim columns = node.output()->type.dim(node.op() == fused_linear ? -1 : 1);
  if (pitch != 0 && program_.has_tail() && columns.range().min < min_tail_columns) return false;
  for (size_t index = layer_input::weights; index < node.inputs().size(); ++index) {
    const bool is_full = index >= layer_input::first_operand && spread_of(node, index) == Spread::full;
    if (pitches.input(index) != (is_full ? pitch : 0)) return false;
  }
  return true;
}

bool convolves_float_images(const Node& node) {
  const Value& x = *node.input(layer_input::x);
  return x.type.dtype == DType::float32 && x.type.rank() == 4 && is_channels_last(*node.output()) &&
         !is_transposed_convolution(node);
}

Verdict check_layer(const Node& node) {
  const Value& weights = *node.input(layer_input::weights);
  const bool is_integer = has_integer_weights(node);
  if (!is_integer && node.input(layer_input::x)->type.dtype != DType::float32)
    return Verdict::no("multiplies float32 or 8-bit integers");
  if (node.op() != fused_linear && (weights.type.rank() < 3 || weights.type.rank() > 2 + max_spatial_axes)) {
    return Verdict::no("needs weights that are known to have one to three spatial axes");
  }
  const Value* zero_points = node.input(layer_input::weight_zero_points);
  const bool are_constant = weights.is_constant() && (zero_points == nullptr || zero_points->is_constant()) &&
                            (!has_quantized_rows(node) || node.input(layer_input::weight_scales)->is_constant());
  if (!are_constant && (is_integer || node.op() == fused_linear)) return Verdict::no("needs constant weights");
  return EpilogueProgram::of(node, InstructionSet::baseline) ? Verdict::yes() : Verdict::no("cannot run this epilogue");
}

Verdict check_layer_formats(const Node& node, const StorageFormat& input, const StorageFormat& weights,
                            const StorageFormat& output) {
  const bool is_integer = has_integer_weights(node);
  const auto wanted = [&](size_t index) {
    if (index == layer_input::x) return input;
    if (index >= layer_input::first_operand) return spread_of(node, index) == Spread::full ? output : StorageFormat();
    return index == layer_input::weights || (index >= layer_input::weight_scales && !is_integer) ? weights
                                                                                                 : StorageFormat();
  };
  bool fits = node.output()->format == output;
  for (size_t index = 0; index < node.inputs().size() && fits; ++index) {
    fits = node.input(index) == nullptr || node.input(index)->format == wanted(index);
  }
  return fits ? check_layer(node) : Verdict::no("cannot take these storage formats");
}

}  // namespace treadle::cpu
