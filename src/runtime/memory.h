// A session's memory and streams: the arenas, the growing blocks, and the addresses in the argument blocks.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace treadle {

class SessionStreams {
 public:
  explicit SessionStreams(const Plan& plan);

  // Null for the host's.
  Stream* operator[](Index stream) const { return streams_[stream].get(); }
  Event& event(Index index) const { return *events_[index]; }
  // Queues a copy on `stream`, or copies at once if both ends are on the host.
  void queue_copy(Index stream, Index to_space, void* to, Index from_space, const void* from, size_t bytes) const;
  // Copies, and waits for it.
  void copy(Index to_space, void* to, Index from_space, const void* from, size_t bytes) const;
  void synchronize_all() const;
  // Waits for all work, and drops its failures.
  void drain() const noexcept;

 private:
  const Plan& plan_;
  std::vector<std::unique_ptr<Stream>> streams_;
  std::vector<std::unique_ptr<Event>> events_;
};

class SessionMemory {
 public:
  SessionMemory(const Plan& plan, const SessionStreams& streams, std::optional<size_t> limit);

  std::byte* address(Index buffer) const { return buffer != none ? places_[buffer].address : nullptr; }
  std::byte* args(uint32_t offset) { return args_.data() + offset; }
  const std::byte* args(uint32_t offset) const { return args_.data() + offset; }
  size_t capacity(Index buffer) const { return places_[buffer].capacity; }
  // In its arena.
  size_t offset(Index buffer) const { return places_[buffer].offset; }

  // Gives a buffer, and its parts, an address.
  void bind(Index buffer, void* address, size_t capacity);
  // Works out the arenas' offsets from the values of the early expressions. Says false, with nothing laid out, if it
  // had to give back the blocks to stay within the limit.
  bool lay_out(std::span<const int64_t> values);
  // Makes room in a buffer, keeping its first `kept` bytes. Only a pooled one can grow.
  void reserve(Index buffer, size_t bytes, size_t kept = 0) {
    if (bytes > places_[buffer].capacity) grow(buffer, bytes, kept);
  }
  void release();
  // For the session's state, which holds its own memory: throws `LimitError` unless the limit allows so many more
  // bytes, and counts a change of size.
  void require_room(size_t more) const;
  void count_state(size_t before, size_t after);
  bool has_limit() const { return limit_.has_value(); }

  // From any thread.
  size_t used() const { return used_.load(std::memory_order_relaxed); }
  size_t arena_bytes() const;
  size_t workspace_bytes() const;
  size_t state_bytes() const { return state_bytes_; }
  // The largest total of the arena's buffers that are alive at one step.
  size_t live_peak() const;

 private:
  struct Place {
    std::byte* address = nullptr;
    size_t capacity = 0;
    // In the arena, or in the parent.
    size_t offset = 0;
  };
  struct Allocation {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };

  bool fits(size_t more) const { return !limit_ || (more <= *limit_ && used() <= *limit_ - more); }
  Allocation allocate(Index space, size_t bytes);
  void free(Allocation& allocation);
  void grow(Index buffer, size_t bytes, size_t kept);
  void bind_block(Index block);
  // Moves each of the host arena's buffers to an allocation of its own, so that a sanitizer sees an overrun.
  void separate(std::span<const int64_t> values);

  const Plan& plan_;
  const SessionStreams& streams_;
  std::optional<size_t> limit_;
  std::atomic<size_t> used_{0};
  size_t state_bytes_ = 0;
  std::vector<Place> places_;
  std::vector<Index> parts_;
  std::vector<std::byte> args_;
  std::vector<int64_t> scalars_;
  // By memory space.
  std::vector<Allocation> arenas_;
  std::vector<size_t> needed_;
  std::vector<Allocation> blocks_;
  std::vector<std::shared_ptr<std::byte>> separate_;
};

}  // namespace treadle
