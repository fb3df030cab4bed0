#include "runtime/memory.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/memory.h"

namespace treadle {

SessionMemory::SessionMemory(const Plan& plan, const SessionStreams& streams, std::optional<size_t> limit)
    : plan_(plan),
      streams_(streams),
      limit_(limit),
      places_(plan.buffers.size()),
      args_(plan.args),
      scalars_(plan.scalar_bytes / sizeof(int64_t)),
      arenas_(plan.devices.size()),
      needed_(plan.devices.size()),
      blocks_(plan.blocks.size()) {
  for (const auto& [site, target] : plan.args_links) {
    const std::byte* list = args(target);
    std::memcpy(args(site), static_cast<const void*>(&list), sizeof(list));
  }
  for (Index index = 0; index < plan.buffers.size(); ++index) {
    const Buffer& buffer = plan.buffers[index];
    if (buffer.kind == Buffer::Kind::constant) bind(index, const_cast<void*>(buffer.constant), 0);
    if (buffer.kind == Buffer::Kind::part) parts_.push_back(index);
    if (buffer.kind == Buffer::Kind::output) outputs_.push_back(index);
    if (buffer.kind == Buffer::Kind::scalars) {
      bind(index, reinterpret_cast<std::byte*>(scalars_.data()) + buffer.offset.value(), buffer.sizes[0].value());
    }
  }
}

void SessionMemory::bind(Index buffer, void* address, size_t capacity) {
  Place& place = places_[buffer];
  place.capacity = capacity;
  if (place.address != address) {
    place.address = static_cast<std::byte*>(address);
    for (const uint32_t site : plan_.buffers[buffer].sites)
      std::memcpy(args(site), static_cast<const void*>(&address), sizeof(address));
  }
  for (const Index part : plan_.buffers[buffer].parts) {
    const size_t offset = std::min(places_[part].offset, capacity);
    bind(part, place.address + offset, capacity - offset);
  }
}

void SessionMemory::require_room(size_t more) const {
  if (!fits(more)) {
    fail<LimitError>(
        ErrorCode::memory_limit,
        "this run needs {} bytes or more, above the memory_limit of {}; raise the limit or use smaller inputs",
        counted() + more, limit_.value_or(0));
  }
}

void SessionMemory::count_state(size_t before, size_t after) {
  state_bytes_ += after - before;
  used_.fetch_add(after - before, std::memory_order_relaxed);
}

void SessionMemory::count_strings(size_t bytes) {
  run_.strings = bytes;
  run_.string_peak = std::max(run_.string_peak, bytes);
}

void SessionMemory::add_output(size_t bytes) {
  add_temporary(bytes);
  run_.outputs += bytes;
}

void SessionMemory::add_temporary(size_t bytes) {
  require_room(bytes);
  run_.temporaries += bytes;
}

SessionMemory::Allocation SessionMemory::allocate(Index space, size_t bytes) {
  require_room(bytes);
  Allocation allocation{nullptr, bytes};
  if (space == host) {
    allocation.memory = allocate_bytes(bytes);
  } else {
    Device* device = plan_.devices[space].get();
    allocation.memory = {static_cast<std::byte*>(device->allocate(bytes)),
                         [device](std::byte* memory) { device->release(memory); }};
  }
  used_.fetch_add(bytes, std::memory_order_relaxed);
  return allocation;
}

void SessionMemory::free(Allocation& allocation) {
  used_.fetch_sub(allocation.bytes, std::memory_order_relaxed);
  allocation = {};
}

bool SessionMemory::lay_out(std::span<const int64_t> values) {
  for (const Index part : parts_)
    places_[part].offset = static_cast<size_t>(value_of(plan_.buffers[part].offset, values));
  std::fill(needed_.begin(), needed_.end(), 0);
  for (const Index index : plan_.arena_order) {
    const Buffer& buffer = plan_.buffers[index];
    Place& place = places_[index];
    place.offset = 0;
    for (const Index lower : buffer.beneath)
      place.offset = std::max(place.offset, places_[lower].offset + places_[lower].capacity);
    place.capacity = buffer_bytes(buffer, values);
    needed_[buffer.space] = std::max(needed_[buffer.space], place.offset + place.capacity);
  }
  size_t wanted = 0;
  size_t reused = state_bytes_;
  for (const Index output : outputs_) wanted += has_limit() ? buffer_bytes(plan_.buffers[output], values) : 0;
  for (Index space = 0; space < arenas_.size(); ++space) {
    if (needed_[space] > arenas_[space].bytes) free(arenas_[space]);
    (arenas_[space].bytes > 0 ? reused : wanted) += needed_[space];
  }
  if (!fits(wanted) && used() > reused) {
    release();
    return false;
  }
  for (Index space = 0; space < arenas_.size(); ++space) {
    if (needed_[space] > arenas_[space].bytes) arenas_[space] = allocate(space, needed_[space]);
  }
  for (const Index index : plan_.arena_order) {
    bind(index, arenas_[plan_.buffers[index].space].memory.get() + places_[index].offset, places_[index].capacity);
  }
  if (separates_buffers) separate(values);
  return true;
}

void SessionMemory::separate(std::span<const int64_t> values) {
  separate_.clear();
  for (const Index index : plan_.arena_order) {
    const Buffer& buffer = plan_.buffers[index];
    if (buffer.space != host) continue;
    int64_t bytes = 0;
    for (const Dim size : buffer.sizes) bytes = std::max(bytes, value_of(size, values));
    const size_t capacity = std::min<size_t>(bytes, places_[index].capacity);
    bind(index, separate_.emplace_back(allocate_bytes(capacity)).get(), capacity);
  }
}

void SessionMemory::bind_block(Index block) {
  for (const Index buffer : plan_.blocks[block].buffers)
    bind(buffer, blocks_[block].memory.get(), blocks_[block].bytes);
}

void SessionMemory::grow(Index buffer, size_t bytes, size_t kept) {
  const Index index = plan_.buffers[buffer].block;
  if (index == none) fail<LimitError>("a result needs {} bytes, more than can be planned for it", bytes);
  const Block& block = plan_.blocks[index];
  Allocation& current = blocks_[index];
  streams_.synchronize_all();
  // What grows a little at a time gets room to spare, as far as its bound and the limit allow.
  bytes = aligned_size(bytes);
  const size_t spare =
      std::min(aligned_size(current.bytes + current.bytes / 2), aligned_size(static_cast<size_t>(block.bound)));
  if (!block.is_workspace && spare > bytes && fits(spare)) bytes = spare;
  if (kept == 0) {
    free(current);
    bind_block(index);
  }
  Allocation larger = allocate(block.space, bytes);
  std::swap(current, larger);
  bind_block(index);
  used_.fetch_sub(larger.bytes, std::memory_order_relaxed);
  if (kept > 0) streams_.copy(block.space, current.memory.get(), block.space, larger.memory.get(), kept);
}

void SessionMemory::release() {
  for (Allocation& arena : arenas_) free(arena);
  for (Index block = 0; block < blocks_.size(); ++block) {
    free(blocks_[block]);
    bind_block(block);
  }
}

void SessionMemory::release(Index buffer) {
  free(blocks_[plan_.buffers[buffer].block]);
  bind_block(plan_.buffers[buffer].block);
}

size_t SessionMemory::arena_bytes() const {
  return std::accumulate(arenas_.begin(), arenas_.end(), size_t{0},
                         [](size_t sum, const Allocation& arena) { return sum + arena.bytes; });
}

size_t SessionMemory::workspace_bytes() const {
  size_t total = 0;
  for (size_t block = 0; block < blocks_.size(); ++block)
    total += plan_.blocks[block].is_workspace ? blocks_[block].bytes : 0;
  return total;
}

size_t SessionMemory::live_peak() const {
  std::vector<size_t> changes(plan_.steps.size() + 2);
  for (const Index index : plan_.arena_order) {
    changes[plan_.buffers[index].first] += places_[index].capacity;
    changes[plan_.buffers[index].last + 1] -= places_[index].capacity;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return *std::max_element(changes.begin(), changes.end());
}

}  // namespace treadle
