// Where a run meets its caller: checking the inputs, and handing over the outputs.
#include <algorithm>

#include "base/container.h"
#include "base/fail.h"
#include "base/hash.h"
#include "base/strided_copy.h"
#include "runtime/executor.h"

namespace treadle {
namespace {

template <class... Arguments>
[[noreturn]] void fail_on_input(ErrorCode code, const std::string& name, fmt::format_string<const Arguments&...> format,
                                const Arguments&... arguments) {
  throw InputError(code, fmt::format("input {}:\n  {}", quote(name), fmt::format(format, arguments...)), "", name);
}

bool holds_kind(const TensorView& container, ValueKind kind, DType dtype) {
  // Only a sequence can have more than two items, so no more are kept.
  std::array<TensorView, 2> items;
  size_t count = 0;
  bool all_have_dtype = true;
  for_each_item(container, [&](const TensorView& item) {
    if (count < items.size()) items[count] = item;
    ++count;
    all_have_dtype = all_have_dtype && item.dtype == dtype;
  });
  switch (kind) {
    case ValueKind::sequence: return all_have_dtype;
    case ValueKind::optional: return count <= 1 && all_have_dtype;
    case ValueKind::optional_sequence:
      return count == 0 ||
             (count == 1 && items[0].dtype == DType::container && holds_kind(items[0], ValueKind::sequence, dtype));
    default:
      return count == 2 && items[0].rank() == 1 &&
             (items[0].dtype == DType::int64 || items[0].dtype == DType::string) && items[1].dtype == dtype &&
             items[1].rank() == (kind == ValueKind::map ? 1 : 2) && items[1].dim(-1) == items[0].dim(0);
  }
}

std::string range_text(Interval range) {
  return fmt::format("{}..{}", range.min, range.max == Interval::highest ? "" : std::to_string(range.max));
}

void check_input_shape(const ModelInput& input, const Type& type, const Shape& shape) {
  const std::string& name = input.info.name;
  if (shape.size() > max_rank)
    fail_on_input(ErrorCode::wrong_shape, name, "it has rank {}; the limit is {}", shape.size(), max_rank);
  if (!type.has_rank) return;
  if (shape.size() != type.shape.size()) {
    fail_on_input(ErrorCode::wrong_shape, name, "it has the shape {}, of rank {}, but the model takes rank {}: {}",
                  to_string(shape), shape.size(), type.rank(), to_string(type.shape));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Interval range = type.shape[axis].range();
    if (range.contains(shape[axis])) continue;
    if (input.info.shape && (*input.info.shape)[axis].size >= 0) {
      fail_on_input(ErrorCode::wrong_shape, name, "axis {} is {}, but the model takes {}: its shape is {}", axis,
                    shape[axis], range.min, to_string(type.shape));
    }
    fail_on_input(ErrorCode::out_of_range, name,
                  "axis {} is {}, outside its range {}; compile the model with a wider range", axis, shape[axis],
                  range_text(range));
  }
}

bool overlap(const void* data, size_t bytes, const Tensor& other) {
  const auto start = reinterpret_cast<uintptr_t>(data);
  const auto other_start = reinterpret_cast<uintptr_t>(other.data());
  return other_start < start + bytes && start < other_start + other.bytes() && bytes > 0 && other.bytes() > 0;
}

void require_fits(const Tensor& given, DType dtype, const Shape& shape, const std::string& name) {
  if (given.dtype() == dtype && given.shape() == shape && dtype != DType::string && dtype != DType::container) return;
  fail<InputError>(given.dtype() == dtype && given.shape() != shape ? ErrorCode::wrong_shape : ErrorCode::wrong_type,
                   "output {}:\n  it is {}{}, which cannot be written into the {}{} given for it", quote(name),
                   name_of(dtype), to_string(shape), name_of(given.dtype()), to_string(given.shape()));
}

}  // namespace

void Executor::take_input(size_t index, const Tensor& tensor) {
  const ModelInput& input = plan_.model.inputs[index];
  const Operand operand = plan_.inputs[index];
  const Type& type = plan_.shapes[operand.shape].value->type;
  if (!tensor)
    fail_on_input(ErrorCode::missing_input, input.info.name, "it is missing; the model takes {}", to_string(type));
  if (tensor.dtype() != operand.dtype) {
    fail_on_input(ErrorCode::wrong_type, input.info.name, "it is {}, but the model takes {}; convert it to {}",
                  name_of(tensor.dtype()), to_string(type),
                  type.dtype == DType::container ? "that" : name_of(type.dtype));
  }
  if (operand.dtype == DType::container && !holds_kind(tensor, type.kind, type.item_dtype)) {
    fail_on_input(ErrorCode::wrong_type, input.info.name, "its items do not make a {}", to_string(type));
  }
  if (const ShapeState& known = shapes_[operand.shape]; !known.is_set || known.shape != tensor.shape()) {
    // Exporters declare as scalars what their users feed as lists of one.
    const Shape shape = type.rank() == 0 && tensor.shape() == Shape{1} ? Shape() : tensor.shape();
    check_input_shape(input, type, shape);
    is_laid_out_ = is_laid_out_ && known.is_set && known.shape == shape;
    set_shape(operand, shape);
  }
  memory_.bind(operand.buffer, tensor.data(), 0);
}

void Executor::bind_input_symbols() {
  // The first axis that has a symbol is the one that binds it, so it is written last.
  for (size_t index = plan_.inputs.size(); index-- > 0;) {
    const Index slot = plan_.inputs[index].shape;
    const Dims& dims = plan_.shapes[slot].value->type.shape;
    for (size_t axis = dims.size(); axis-- > 0;) {
      if (!dims[axis].is_constant()) values_[dims[axis].expression()->id] = shapes_[slot].shape[axis];
    }
  }
  for (size_t index = 0; index < plan_.inputs.size(); ++index) {
    const Index slot = plan_.inputs[index].shape;
    const Dims& dims = plan_.shapes[slot].value->type.shape;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (value_of(dims[axis], values_) == shapes_[slot].shape[axis]) continue;
      const Symbol& symbol = *dims[axis].expression()->symbol;
      if (index >= plan_.model.fed_count()) {
        const std::string& name = plan_.model.inputs[index].info.name;
        throw InputError(
            ErrorCode::wrong_shape,
            fmt::format(
                "state {}:\n  it holds the dimension {} at {}, but that is {} in {}\n  reset the session to change it",
                quote(name), quote(symbol.name), shapes_[slot].shape[axis], value_of(dims[axis], values_),
                symbol.source),
            "", name);
      }
      fail_on_input(ErrorCode::tied_dims_differ, plan_.model.inputs[index].info.name,
                    "axis {} is {}, but the dimension {} is {} in {}\n  if dimensions of one name may differ, compile "
                    "with tie_dims=False",
                    axis, shapes_[slot].shape[axis], quote(symbol.name), value_of(dims[axis], values_), symbol.source);
    }
  }
}

// The other fed inputs have been taken, and so has the switch if the caller gives it.
void Executor::take_cache_switch(std::span<const Tensor> inputs) {
  const auto on_host = [&](size_t index) {
    const Operand operand = plan_.inputs[index];
    const TensorView input = view_of(operand);
    const Index space = device_tensors_.space_of(operand.buffer);
    if (space == host) return input.borrow();
    const Tensor copy = Tensor::uninitialized(input.dtype, input.shape);
    streams_.copy(host, copy.data(), space, input.data, input.bytes());
    return copy;
  };
  SessionState::Checksums checksums;
  for (const size_t index : plan_.model.inputs_read_once) {
    const Tensor input = on_host(index);
    // The elements of these are addresses, which differ where the text does not.
    const bool is_plain = input.dtype() != DType::string && input.dtype() != DType::container;
    checksums.push_back(xxh3_64(std::as_bytes(std::span<const int64_t>(input.shape()))) ^
                        xxh3_64({static_cast<const std::byte*>(input.data()), is_plain ? input.bytes() : 0}));
  }
  const size_t index = *plan_.model.cache_switch;
  std::optional<bool> given;
  if (inputs[index]) given = inputs[index].size() > 0 && element_as<int64_t>(on_host(index)) != 0;
  const Tensor value = state_.choose_branch(given, checksums);
  if (!given) take_input(index, value);
}

void Executor::take_inputs(std::span<const Tensor> inputs) {
  const ModelGraph& model = plan_.model;
  if (inputs.size() != model.fed_count())
    fail<InputError>("the model has {} inputs, but {} are given", model.fed_count(), inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index] || index != model.cache_switch)
      take_input(index, inputs[index] ? inputs[index] : model.inputs[index].fallback);
  }
  if (model.cache_switch) take_cache_switch(inputs);
  for (size_t index = 0; index < model.state.size(); ++index)
    take_input(inputs.size() + index, state_.input(index, inputs));
  if (is_laid_out_) return;
  bind_input_symbols();
  evaluate_all(plan_.early_program);
  for (const auto& [node, check] : plan_.early_checks) {
    busy_node_ = node;
    require_check(*check);
  }
  busy_node_ = nullptr;
  while (!memory_.lay_out(values_)) forget_shapes();
  for (size_t index = 0; index < direct_outputs_.size(); ++index) {
    std::optional<Shape>& shape = direct_outputs_[index];
    if (!shape) continue;
    evaluate_shape(plan_.shapes[plan_.outputs[index].shape].value->type, nullptr, *shape);
    // The step that makes such an output has the better error.
    if (buffer_bytes(plan_.buffers[plan_.outputs[index].buffer], values_) == 0 &&
        std::count(shape->begin(), shape->end(), 0) == 0)
      *shape = {0};
    for (int64_t& size : *shape) size = std::max<int64_t>(size, 0);
  }
  is_laid_out_ = true;
}

void Executor::offer_outputs(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& given = outputs[index];
    if (!given) continue;
    const Index updated = plan_.updated_inputs[index];
    const Tensor* past = updated != none && inputs[updated].data() == given.data() ? &inputs[updated] : nullptr;
    const auto is_shared = [&, bytes = given.bytes()](const Tensor& other) {
      return &other != &given && &other != past && overlap(given.data(), bytes, other);
    };
    if (std::ranges::any_of(inputs, is_shared) || std::ranges::any_of(outputs, is_shared)) {
      fail<InputError>("output {}:\n  the array given for it shares memory with an input or another output",
                       quote(plan_.model.outputs[index].name));
    }
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    const std::optional<Shape>& shape = direct_outputs_[index];
    const Operand operand = plan_.outputs[index];
    // An output that is not wanted may still hold a value on the way to one that is.
    if (!shape || !needed_.has_buffer(operand.buffer)) continue;
    if (outputs[index]) {
      require_fits(outputs[index], operand.dtype, *shape, plan_.model.outputs[index].name);
    } else {
      memory_.add_output(element_count(*shape) * size_of(operand.dtype));
      outputs[index] = device_tensors_.new_output(operand.buffer, operand.dtype, *shape);
      if (!outputs[index]) outputs[index] = new_host_output(operand.dtype, *shape);
    }
    memory_.bind(operand.buffer, outputs[index].data(), outputs[index].bytes());
  }
}

// Spare outputs would take room that a limit may need for something else.
Tensor Executor::new_host_output(DType dtype, const Shape& shape) {
  return memory_.has_limit() ? Tensor::uninitialized(dtype, shape) : output_pool_.take(dtype, shape);
}

void Executor::hand_over_outputs(std::span<Tensor> outputs) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (direct_outputs_[index] || !needed_.has_output(index)) continue;
    const TensorView result = view_of(plan_.outputs[index]);
    if (!outputs[index]) {
      memory_.add_output(result.bytes() + text_bytes(result));
      if (result.dtype == DType::string || result.dtype == DType::container) {
        outputs[index] = result.borrow().clone();
        continue;
      }
      outputs[index] = new_host_output(result.dtype, result.shape);
    }
    require_fits(outputs[index], result.dtype, result.shape, plan_.model.outputs[index].name);
    copy_bytes(outputs[index].data(), result.data, result.bytes());
  }
}

void Executor::drop_unwanted(std::span<Tensor> outputs) const {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!needed_.has_output(index)) outputs[index] = {};
  }
}

void Executor::commit_state() {
  size_t output = direct_outputs_.size();
  for (size_t index = 0; index < plan_.model.state.size(); ++index) {
    SessionState::Results results;
    bool is_stable = true;
    for (size_t part = 0; part < plan_.model.state[index].output_count(); ++part) {
      const Operand result = plan_.outputs[output++];
      results[part] = view_of(result);
      is_stable = is_stable && !plan_.is_state(result.buffer);
    }
    // Staging copies the results that lie in the state, and those beside them.
    for (const TensorView& result : results) memory_.add_temporary(is_stable ? 0 : result.bytes());
    state_.stage(index, results, is_stable);
  }
  state_.commit();
}

}  // namespace treadle
