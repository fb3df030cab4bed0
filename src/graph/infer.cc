#include "graph/infer.h"

#include <algorithm>

#include "base/fail.h"
#include "graph/context.h"
#include "graph/signature.h"

namespace treadle {
namespace {

// A deeper formula of a size is left to the run, so that no node's shape work grows with the length of the graph.
constexpr int deepest_kept_formula = 256;
// Each loop infers its body until its shapes settle, so the rounds multiply with nesting.
constexpr int most_inference_rounds = 1024;

// Marks the time in which a node's rule may infer its subgraphs.
class InferenceScope {
 public:
  explicit InferenceScope(GraphContext& context) : context_(context) { ++context_.inference_depth; }
  InferenceScope(const InferenceScope&) = delete;
  InferenceScope& operator=(const InferenceScope&) = delete;
  ~InferenceScope() {
    if (--context_.inference_depth == 0 && !context_.inference_rounds.empty()) context_.inference_rounds.clear();
  }

 private:
  GraphContext& context_;
};

void reset_outputs(Inference& op, Inference::State& state) {
  const OpDefinition& definition = state.node.definition();
  for (size_t index = 0; index < state.outputs.size(); ++index) {
    DType dtype = signature_dtype(state.node, index);
    if (dtype == DType::undefined && definition.output_dtype) dtype = definition.output_dtype(op, index);
    *state.outputs[index] = Type::of_unknown_rank(dtype);
  }
}

void check_output(const Inference& op, size_t index) {
  const Type& type = op.output(index);
  const DTypeSet allowed = op.node().definition().output_slot(index).dtypes;
  op.require(size_of(type.dtype) > 0 && allowed.contains(type.dtype), "cannot give output {} the element type {}",
             index, type.dtype);
  op.require(type.rank() <= max_rank, "output {} would have rank {}; the limit is {}", index, type.rank(), max_rank);
  for (const Dim dim : type.shape) {
    op.require(dim.range().max >= 0, "output {} would have the shape {}, with a negative dimension", index, type.shape);
  }
}

// A run binds only the symbols that stand alone as a dimension, so anything computed from one becomes a symbol itself.
void isolate_own_symbols(Inference& op, Type& type, const Findings& findings) {
  for (Dim& dim : type.shape) {
    if (findings.owns(dim) && dim.expression()->symbol == nullptr) dim = op.data_dim(early_upper_bound(dim));
  }
  if (type.elements &&
      std::any_of(type.elements->begin(), type.elements->end(), [&](Dim dim) { return findings.owns(dim); })) {
    type.elements.reset();
  }
}

void cut_deep_formulas(Inference& op, Type& type) {
  const auto is_deep = [](Dim dim) { return !dim.is_constant() && dim.expression()->depth > deepest_kept_formula; };
  // Control nodes have no rule for a run, and ShapeValues has no kernel.
  if (!op.node().subgraphs().empty() || reports_shapes(op.node()) || op.node().op() == "ShapeValues") return;
  for (Dim& dim : type.shape) {
    if (is_deep(dim))
      dim = op.unknown_dim(dim.range().max < Interval::highest ? std::optional<Dim>(dim.range().max) : std::nullopt);
  }
  if (type.elements && std::any_of(type.elements->begin(), type.elements->end(), is_deep)) type.elements.reset();
}

void apply_rule(Node& node) {
  const InferenceScope scope(*node.graph().context());
  check_signature(node);
  const OpDefinition& definition = node.definition();
  Findings& findings = node.findings();
  findings = {.checks = {}, .first_own_symbol = static_cast<uint32_t>(node.graph().context()->dims.size())};
  InlineVector<const Type*> inputs;
  bool has_all_ranks = true;
  for (const Value* input : node.inputs()) {
    const bool is_needed = input != nullptr && definition.input_slot(inputs.size()).is_value_dependent;
    if (is_needed && !input->is_constant() && !input->type.elements) findings.needs_run_time_rule = true;
    has_all_ranks = has_all_ranks && (input == nullptr || input->type.has_rank);
    inputs.push_back(input != nullptr ? &input->type : nullptr);
  }
  InlineVector<Type*> outputs;
  for (Value* output : node.outputs()) outputs.push_back(&output->type);
  Inference::State state{.node = node, .inputs = inputs, .outputs = outputs, .findings = &findings};
  Inference op(state);
  reset_outputs(op, state);
  if (has_all_ranks || definition.accepts_unknown_rank) definition.infer(op);
  for (size_t index = 0; index < outputs.size(); ++index) {
    check_output(op, index);
    cut_deep_formulas(op, *outputs[index]);
    isolate_own_symbols(op, *outputs[index], findings);
    has_all_ranks = has_all_ranks && outputs[index]->has_rank;
  }
  findings.needs_run_time_rule = findings.needs_run_time_rule || !has_all_ranks;
}

}  // namespace

void infer_node(Node& node) {
  try {
    apply_rule(node);
  } catch (const Error& error) {
    fail_at(error, node.describe(), error.node().empty() ? node.name() : error.node());
  }
}

bool infer_or_record_failure(Node& node) {
  if (node.graph().owner() == nullptr) {
    infer_node(node);
    return true;
  }
  try {
    apply_rule(node);
    return true;
  } catch (const ModelError& error) {
    const std::vector<Origin> origins = node.origins.empty() ? std::vector{Origin{"", node.op()}} : node.origins;
    node.graph().failure = std::make_shared<Failure>(Failure{origins, error.what()});
    return false;
  }
}

void infer_graph(Graph& graph) {
  GraphContext& context = *graph.context();
  if (context.inference_depth > 0 && ++context.inference_rounds[&graph] > most_inference_rounds) {
    fail<LimitError>(
        "the shapes in its loops have not settled after {} rounds; fewer loops that change shapes must nest",
        most_inference_rounds);
  }
  graph.failure = nullptr;
  for (Node& node : graph.nodes()) {
    if (!infer_or_record_failure(node)) return;
  }
}

void infer_during_run(Inference::State& state) {
  for (Type* output : state.outputs) {
    output->has_rank = false;
    output->shape.clear();
  }
  Inference op(state);
  state.node.definition().infer(op);
  for (size_t index = 0; index < state.outputs.size(); ++index) {
    op.require(state.outputs[index]->has_rank || reports_shapes(state.node), "its shape rule did not set output {}",
               index);
    check_output(op, index);
  }
}

bool is_shape_arithmetic(const Node& node) {
  const auto is_known = [](const Value* output) { return output->type.elements.has_value(); };
  return !node.outputs().empty() && !node.definition().has_effects && node.subgraphs().empty() &&
         std::all_of(node.outputs().begin(), node.outputs().end(), is_known);
}

bool reports_shapes(const Node& node) {
  const auto is_container = [](const Value* output) { return output->type.dtype == DType::container; };
  return node.definition().shape_class >= ShapeClass::bounded ||
         (!node.definition().is_view && std::any_of(node.outputs().begin(), node.outputs().end(), is_container));
}

}  // namespace treadle
