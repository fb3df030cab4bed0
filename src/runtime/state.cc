// State during a run: what the run starts from, and committing what it made.
#include "runtime/state.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "engine_interface/storage_size.h"

namespace treadle {
namespace {

// Whether an axis of state that is no cache still holds what earlier runs saw, and so starts empty.
bool accumulates(Dim size, const Type& next, size_t axis) {
  if (size.expression()->symbol->name.find("past") != std::string::npos) return true;
  if (axis >= next.shape.size() || next.shape[axis].is_constant()) return false;
  return next.shape[axis].expression()->kind == Expression::Kind::sum && surely_at_most(size, next.shape[axis]);
}

void write_rows(const StateLink& link, const SessionState::Results& results, int64_t old_length,
                const TensorView& cache) {
  const auto& [rows, starts, length] = results;
  const int64_t items = link.axis > 0 ? rows.dim(0) : 1;
  const int64_t count = rows.dim(link.axis > 0 ? 1 : 0);
  const size_t position_bytes = cache.size(1, cache.rank()) * size_of(cache.dtype);
  const size_t row_bytes = position_bytes / items;
  std::byte* const target = cache.as<std::byte>();
  if (cache.dim(0) > old_length) {
    std::memset(target + old_length * position_bytes, 0, (cache.dim(0) - old_length) * position_bytes);
  }
  for (int64_t item = 0; item < items; ++item) {
    const int64_t start = starts.as<int64_t>()[starts.size() == 1 ? 0 : item];
    for (int64_t row = 0; row < count; ++row) {
      std::memcpy(target + (start + row) * position_bytes + item * row_bytes,
                  rows.as<std::byte>() + (item * count + row) * row_bytes, row_bytes);
    }
  }
}

}  // namespace

SessionState::SessionState(const Plan& plan, SessionMemory& memory)
    : plan_(plan), memory_(memory), entries_(plan.model.state.size()), has_switch_(plan.model.cache_switch()) {
  for (size_t index = 0; index < entries_.size(); ++index) {
    entries_[index].link = plan.model.state[index];
    entries_[index].value = plan.model.graph->inputs()[plan.model.fed_count() + index];
  }
}

int64_t SessionState::first_size(size_t index, size_t axis, std::span<const Tensor> fed) const {
  const Values& inputs = plan_.model.graph->inputs();
  const Dim size = entries_[index].value->type.shape[axis];
  if (size.is_constant()) return size.value();
  size_t output = plan_.model.returned_count();
  for (size_t earlier = 0; earlier < index; ++earlier) output += entries_[earlier].link.output_count();
  const Type& next = plan_.model.graph->outputs()[output]->type;
  const bool is_cache = entries_[index].link.is_cache();
  // The same dimension in what is known already, or else the one that the next value will have.
  for (const Dim wanted : {size, !is_cache && axis < next.shape.size() ? next.shape[axis] : size}) {
    for (size_t other = 0; other < inputs.size(); ++other) {
      if (other >= fed.size() && !entries_[other - fed.size()].is_set) continue;
      const Shape& shape = other < fed.size() ? fed[other].shape() : entries_[other - fed.size()].shape;
      const Dims& dims = inputs[other]->type.shape;
      const size_t place = std::find(dims.begin(), dims.end(), wanted) - dims.begin();
      if (place < std::min(dims.size(), shape.size())) return shape[place];
    }
  }
  if (is_cache ? axis == 0 : accumulates(size, next, axis)) return 0;
  // What remains is taken to be the batch.
  const bool has_batch =
      !fed.empty() && !fed[0].shape().empty() && inputs[0]->type.rank() > 0 && !inputs[0]->type.dim(0).is_constant();
  return has_batch ? fed[0].shape()[0] : 1;
}

Tensor SessionState::input(size_t index, std::span<const Tensor> fed) {
  Entry& entry = entries_[index];
  const Type& type = entry.value->type;
  if (!entry.is_set) {
    entry.shape.clear();
    for (size_t axis = 0; axis < type.shape.size(); ++axis) entry.shape.push_back(first_size(index, axis, fed));
    require_fits(entry, entry.shape);
    const size_t bytes = storage_bytes(type.dtype, entry.shape, {});
    reserve(entry, bytes);
    std::fill_n(entry.bytes.data(), bytes, std::byte{0});
  }
  return Tensor::borrow(type.dtype, entry.shape, entry.bytes.data());
}

Tensor SessionState::switch_value() {
  switch_ =
      std::ranges::any_of(entries_, [](const Entry& entry) { return entry.is_set && element_count(entry.shape) > 0; });
  return Tensor::borrow(DType::boolean, {1}, &switch_);
}

void SessionState::require_fits(const Entry& entry, const Shape& shape) const {
  const std::string& name = entry.value->name;
  const Dims& dims = entry.value->type.shape;
  const auto refuse = [&](const std::string& problem) {
    throw InputError(fmt::format("state {}:\n  {}", quote(name), problem), "", name);
  };
  if (shape.size() != dims.size())
    refuse(fmt::format("it would have rank {}, but has rank {}", shape.size(), dims.size()));
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const Interval range = dims[axis].range();
    if (range.contains(shape[axis])) continue;
    const std::string found = fmt::format("axis {} would be {}", entry.link.origin_axis(axis), shape[axis]);
    if (dims[axis].is_constant()) refuse(fmt::format("{}, but the model takes {}", found, range.min));
    refuse(
        fmt::format("{}, outside the range {}..{} of {}; {}compile the model with a wider range", found, range.min,
                    range.max, quote(to_string(dims[axis])),
                    entry.link.grows && axis == 0 && shape[0] > range.max ? "rewind or reset the session, or " : ""));
  }
}

void SessionState::stage_rows(Entry& entry, const Results& results) {
  const auto& [rows, starts, length] = results;
  const size_t positions = entry.link.axis > 0 ? 1 : 0;
  Shape shape(rows.shape);
  bool fits = shape.size() == entry.shape.size() && starts.dtype == DType::int64 && length.dtype == DType::int64 &&
              length.size() == 1;
  if (fits) {
    std::swap(shape[0], shape[positions]);
    shape[0] = *length.as<int64_t>();
    fits = std::equal(shape.begin() + 1, shape.end(), entry.shape.begin() + 1) &&
           (starts.size() == 1 || (positions == 1 && starts.size() == rows.dim(0)));
  }
  if (!fits)
    fail<InputError>("state {}:\n  the new positions do not have the shape of those held", quote(entry.value->name));
  require_fits(entry, shape);
  const int64_t count = rows.shape[positions];
  for (const int64_t start : std::span(starts.as<int64_t>(), starts.size())) {
    if (start >= 0 && start <= shape[0] - count) continue;
    fail<InputError>("state {}:\n  cannot write {} positions at index {} of a cache of length {}",
                     quote(entry.value->name), count, start, shape[0]);
  }
  entry.staged_shape = std::move(shape);
}

void SessionState::stage(size_t index, const Results& results, bool is_stable) {
  Entry& entry = entries_[index];
  const TensorView& next = results[0];
  entry.staged = results;
  if (entry.link.is_cache()) {
    stage_rows(entry, results);
  } else if ((has_switch_ && next.size() == 0) ||
             (next.data == entry.bytes.data() && Shape(next.shape) == entry.shape)) {
    // A merged decoder gives an empty placeholder for what it has made once and for all.
    entry.staged = {};
    return;
  } else {
    entry.staged_shape = Shape(next.shape);
    require_fits(entry, entry.staged_shape);
  }
  for (size_t part = 0; !is_stable && part < entry.link.output_count(); ++part) {
    entry.staged[part] = entry.staged_copies[part] = results[part].borrow().clone();
  }
}

void SessionState::commit() {
  for (Entry& entry : entries_) {
    if (entry.staged[0]) reserve(entry, storage_bytes(entry.value->type.dtype, entry.staged_shape, {}));
  }
  for (Entry& entry : entries_) {
    entry.is_set = true;
    if (!entry.staged[0]) continue;
    const TensorView target(entry.value->type.dtype, entry.staged_shape, entry.bytes.data());
    if (target.size() > 0 && entry.link.is_cache()) {
      write_rows(entry.link, entry.staged, entry.shape[0], target);
    } else if (target.size() > 0) {
      std::memcpy(target.data, entry.staged[0].data, target.bytes());
    }
    entry.shape = entry.staged_shape;
    entry.staged_copies = {};
  }
}

void SessionState::reserve(Entry& entry, size_t bytes) {
  if (bytes <= entry.bytes.size()) return;
  // What grows a little at a time gets room to spare, as far as its range and the limit allow.
  const auto bound = static_cast<size_t>(storage_bytes(*entry.value).value_or(0).range().max);
  const size_t spare = std::min(entry.bytes.size() + entry.bytes.size() / 2, bound);
  resize(entry, spare > bytes && !memory_.has_limit() ? spare : bytes);
}

void SessionState::resize(Entry& entry, size_t bytes) {
  const size_t held = entry.bytes.size();
  if (bytes > held) memory_.require_room(bytes - held);
  entry.bytes.resize(bytes);
  memory_.count_state(held, bytes);
}

}  // namespace treadle
