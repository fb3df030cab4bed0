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

  // The host's streams are null.
  Stream* operator[](Index stream) const { return streams_[stream].get(); }
  Event& event(Index index) const { return *events_[index]; }
  // Queues a copy on `stream`, or copies at once if both ends are on the host.
  void queue_copy(Index stream, Index to_space, void* to, Index from_space, const void* from, size_t bytes) const;
  // The same on the first stream that can do it, which it returns.
  Index start_copy(Index to_space, void* to, Index from_space, const void* from, size_t bytes) const;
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
  // A buffer's offset in its arena.
  size_t offset(Index buffer) const { return places_[buffer].offset; }

  // Gives a buffer, and its parts, an address.
  void bind(Index buffer, void* address, size_t capacity);
  // Works out the arenas' offsets from the values of the early expressions. Returns false, with nothing laid out, if it
  // had to give back what earlier runs left, to make room for the arenas and the outputs within the limit.
  bool lay_out(std::span<const int64_t> values);
  // Makes room in a buffer, keeping its first `kept` bytes. Only a pooled one can grow.
  void reserve(Index buffer, size_t bytes, size_t kept = 0) {
    if (bytes > places_[buffer].capacity) grow(buffer, bytes, kept);
  }
  void release();
  // Gives back the block of one pooled buffer.
  void release(Index buffer);

  // State, strings and outputs hold their own memory, and are only counted here.
  bool has_limit() const { return limit_.has_value(); }
  bool fits(size_t more) const { return !limit_ || (more <= *limit_ && counted() <= *limit_ - more); }
  // Throws `LimitError` unless so many more bytes fit.
  void require_room(size_t more) const;
  void count_state(size_t before, size_t after);
  // `bytes` is all that the run's strings take now.
  void count_strings(size_t bytes);
  // Both require room for so many bytes, and count them until the run ends.
  void add_output(size_t bytes);
  void add_temporary(size_t bytes);
  void start_run() { run_ = {}; }
  void end_run() { run_.temporaries = 0; }

  // Only this one may be called from any thread.
  size_t used() const { return used_.load(std::memory_order_relaxed); }
  size_t arena_bytes() const;
  size_t workspace_bytes() const;
  size_t state_bytes() const { return state_bytes_; }
  size_t output_bytes() const { return run_.outputs; }
  size_t string_peak() const { return run_.string_peak; }
  // The largest total of the arena's buffers that are alive at one step.
  size_t live_peak() const;

 private:
  struct Place {
    std::byte* address = nullptr;
    size_t capacity = 0;
    // The offset is in the arena or, for a part, in its parent.
    size_t offset = 0;
  };
  struct Allocation {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };

  // What the run in progress, or else the last one, has allocated beside the session's own memory.
  struct RunMemory {
    size_t outputs = 0;
    size_t strings = 0;
    size_t string_peak = 0;
    // All that lasts until the run ends, its outputs included.
    size_t temporaries = 0;
  };

  size_t counted() const { return used() + run_.strings + run_.temporaries; }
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
  RunMemory run_;
  std::vector<Place> places_;
  std::vector<Index> parts_;
  std::vector<Index> outputs_;
  std::vector<std::byte> args_;
  std::vector<int64_t> scalars_;
  // These two have an entry for each memory space.
  std::vector<Allocation> arenas_;
  std::vector<size_t> needed_;
  std::vector<Allocation> blocks_;
  std::vector<std::shared_ptr<std::byte>> separate_;
};

}  // namespace treadle
