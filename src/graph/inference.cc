// The calls that a shape rule makes.
#include "treadle/extend/inference.h"

#include <algorithm>

#include "base/fail.h"
#include "graph/context.h"
#include "graph/infer.h"

namespace treadle {
namespace {

std::vector<Check::Piece> split_message(std::string_view message, std::initializer_list<MessagePart> parts) {
  std::vector<Check::Piece> pieces(1);
  for (const MessagePart& part : parts) {
    const size_t gap = std::min(message.find("{}"), message.size());
    Check::Piece& piece = pieces.back();
    piece.text += message.substr(0, gap);
    message.remove_prefix(std::min(gap + 2, message.size()));
    if (part.kind == MessagePart::Kind::text) {
      piece.text += part.text;
    } else if (part.kind == MessagePart::Kind::integers) {
      piece.text += to_string(part.integers);
    } else {
      piece.is_list = part.kind == MessagePart::Kind::dims;
      piece.dims = piece.is_list ? Dims(part.dims) : Dims{part.dim};
      pieces.emplace_back();
    }
  }
  pieces.back().text += message;
  return pieces;
}

Dim new_late_symbol(Inference::State& state, std::optional<Dim> at_most) {
  DimTable& table = state.node.graph().context()->dims;
  const Interval range{0, at_most ? std::max<int64_t>(at_most->range().max, 0) : Interval::highest};
  if (at_most) at_most = max(*at_most, 0);
  return table.new_symbol(
      {.name = fmt::format("?{}", table.size()), .source = state.node.describe(), .at_most = at_most}, range);
}

// Checks that `from` is 1 or `to`; says false if it surely is neither.
bool check_stretches(Inference::State& state, Dim from, Dim to, std::string_view message,
                     std::initializer_list<MessagePart> parts) {
  if (from == to || from == 1) return true;
  if (surely_differ(from, to) && surely_differ(from, 1)) return false;
  state.findings->checks.push_back({Check::Relation::one_or_equal, from, to, split_message(message, parts)});
  return true;
}

}  // namespace

const Node& Inference::node() const { return state_.node; }
const Attributes& Inference::attributes() const { return state_.node.attributes; }
size_t Inference::input_count() const { return state_.inputs.size(); }
size_t Inference::output_count() const { return state_.outputs.size(); }
bool Inference::has_input(size_t index) const { return index < input_count() && state_.inputs[index] != nullptr; }
bool Inference::is_running() const { return state_.findings == nullptr; }

const Type& Inference::input(size_t index) const {
  require(has_input(index), "lacks input {}", index);
  return *state_.inputs[index];
}

const Type& Inference::output(size_t index) const {
  require(index < output_count(), "lacks output {}", index);
  return *state_.outputs[index];
}

TensorView Inference::data(size_t index) const {
  if (!has_input(index)) return {};
  require(node().definition().input_slot(index).is_value_dependent,
          "its shape rule reads the data of input {}, which is not declared value-dependent", index);
  if (is_running()) return state_.data[index];
  const Value& value = *node().input(index);
  if (!value.is_constant()) state_.findings->needs_run_time_rule = true;
  return value.constant();
}

std::optional<Dims> Inference::elements(size_t index) const {
  if (!has_input(index)) return std::nullopt;
  if (!is_running() && (input(index).elements || !node().input(index)->is_constant())) return input(index).elements;
  const TensorView tensor = data(index);
  Dims values;
  for (int64_t position = 0; position < tensor.size(); ++position)
    values.push_back(element_as<int64_t>(tensor, position));
  return values;
}

std::optional<Shape> Inference::integers(size_t index) const {
  const std::optional<Dims> dims = elements(index);
  if (!dims) return std::nullopt;
  Shape values;
  for (const Dim dim : *dims) {
    if (!dim.is_constant()) return std::nullopt;
    values.push_back(dim.value());
  }
  return values;
}

void Inference::set_output(size_t index, Dims shape) {
  if (index >= output_count()) return;
  state_.outputs[index]->shape = std::move(shape);
  state_.outputs[index]->has_rank = true;
}

void Inference::set_output(size_t index, const Type& type) {
  if (index >= output_count()) return;
  *state_.outputs[index] = type;
  state_.outputs[index]->elements.reset();
}

void Inference::set_elements(size_t index, Dims elements) {
  if (is_running() || index >= output_count() || elements.size() > most_symbolic_elements) return;
  Type& type = *state_.outputs[index];
  if (!(dtypes::indices | DType::boolean).contains(type.dtype) || !type.is_static() || type.size() != elements.size())
    return;
  // Dimensions do not wrap around as int32 does, so such a result is left to the kernel.
  const auto wraps = [](Dim dim) { return dim.range().min > INT32_MAX || dim.range().max < INT32_MIN; };
  if (type.dtype == DType::int32 && std::any_of(elements.begin(), elements.end(), wraps)) return;
  type.elements = std::move(elements);
}

void Inference::set_container(size_t index, ValueKind kind, DType item_dtype) {
  set_output(index, {.dtype = DType::container, .shape = {data_dim()}, .kind = kind, .item_dtype = item_dtype});
}

Dim Inference::unknown_dim(std::optional<Dim> at_most) {
  require(!is_running(), "its shape rule left a dimension unknown during a run");
  state_.findings->needs_run_time_rule = true;
  return new_late_symbol(state_, at_most);
}

Dims Inference::unknown_dims(int64_t rank) {
  require(rank <= max_rank, "an output would have rank {}; the limit is {}", rank, max_rank);
  Dims dims;
  for (int64_t axis = 0; axis < rank; ++axis) dims.push_back(unknown_dim());
  return dims;
}

Dim Inference::data_dim(std::optional<Dim> at_most) {
  return is_running() ? max(at_most.value_or(0), 0) : new_late_symbol(state_, at_most);
}

void Inference::fail_with(std::string_view message, Parts parts) const {
  std::string text;
  for (const Check::Piece& piece : split_message(message, parts)) {
    text += piece.text + (piece.is_list ? to_string(piece.dims) : piece.dims.empty() ? "" : to_string(piece.dims[0]));
  }
  if (is_running()) throw InputError(text);
  throw ModelError(text);
}

Dim Inference::check_equal(Dim a, Dim b, std::string_view message, Parts parts) {
  if (surely_differ(a, b)) fail_with(message, parts);
  state_.findings->checks.push_back({Check::Relation::equal, a, b, split_message(message, parts)});
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  if (a.expression()->is_late != b.expression()->is_late) return a.expression()->is_late ? b : a;
  return a.expression()->id < b.expression()->id ? a : b;
}

void Inference::check_at_most(Dim a, Dim b, std::string_view message, Parts parts) {
  if (a.range().min > b.range().max) fail_with(message, parts);
  state_.findings->checks.push_back({Check::Relation::at_most, a, b, split_message(message, parts)});
}

Dims Inference::broadcast(const Dims& a, const Dims& b) {
  constexpr std::string_view message = "cannot broadcast {} with {}: dimensions {} and {} differ";
  Dims result(std::max(a.size(), b.size()), 1);
  for (size_t back = 1; back <= result.size(); ++back) {
    const Dim x = back <= a.size() ? a[a.size() - back] : 1;
    const Dim y = back <= b.size() ? b[b.size() - back] : 1;
    const Dim both = treadle::broadcast(x, y);
    if (!check_stretches(state_, x, both, message, {a, b, x, y}) ||
        !check_stretches(state_, y, both, message, {a, b, x, y})) {
      fail(message, a, b, x, y);
    }
    result[result.size() - back] = both;
  }
  return result;
}

void Inference::require_broadcasts_to(const Dims& from, const Dims& to) {
  constexpr std::string_view message = "cannot broadcast {} to {}";
  require(from.size() <= to.size(), message, from, to);
  for (size_t back = 1; back <= from.size(); ++back) {
    require(check_stretches(state_, from[from.size() - back], to[to.size() - back], message, {from, to}), message, from,
            to);
  }
}

int64_t Inference::axis(int64_t axis, int64_t rank) const {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace treadle
