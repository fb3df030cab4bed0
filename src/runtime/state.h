// What a session carries from one run to the next. graph/state_link.h says how the graph reads and changes it.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/growing_bytes.h"
#include "runtime/memory.h"
#include "treadle/run_options.h"

namespace treadle {

class SessionState {
 public:
  // What a run has made for one state: its next value, or the rows, starts and length of a cache.
  using Results = std::array<TensorView, 3>;

  SessionState(const Plan& plan, SessionMemory& memory);

  // The tensor for one of the graph's inputs that are state, given those that the caller feeds.
  Tensor input(size_t index, std::span<const Tensor> fed);
  // The value of the model's cache switch, for a run that leaves it out.
  Tensor switch_value();

  // A run's changes are staged one by one and then committed together. A failure in either changes nothing.
  // `is_stable` says that no result lies in the state itself.
  void stage(size_t index, const Results& results, bool is_stable);
  void commit();

  void reset();
  Tensors get() const;
  void set(const Tensors& tensors);
  void rewind(int64_t count);
  // Gives back the room that is not in use.
  void trim();

 private:
  struct Entry {
    StateLink link;
    const Value* value = nullptr;
    GrowingBytes bytes;
    // In the order of storage. Until `is_set`, they are those of the zeros that the last run was given.
    Shape shape;
    bool is_set = false;

    Shape staged_shape;
    // Empty for a value that stays as it is.
    Results staged;
    std::array<Tensor, 3> staged_copies;
  };

  void require_fits(const Entry& entry, const Shape& shape) const;
  void stage_rows(Entry& entry, const Results& results);
  void reserve(Entry& entry, size_t bytes);
  void resize(Entry& entry, size_t bytes);
  int64_t first_size(size_t index, size_t axis, std::span<const Tensor> fed) const;

  const Plan& plan_;
  SessionMemory& memory_;
  std::vector<Entry> entries_;
  bool has_switch_;
  bool switch_ = false;
};

}  // namespace treadle
