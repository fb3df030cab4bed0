#include "runtime/output_pool.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "treadle/extend/tensor_view.h"

namespace treadle {
namespace {

constexpr size_t min_pooled_bytes = size_t{128} << 10;

}  // namespace

struct OutputPool::Memory {
  std::shared_ptr<std::byte> memory;
  size_t bytes = 0;
};

// Nobody waits for the lock: a block is then simply allocated or freed. So a forked child cannot hang here.
struct OutputPool::Spares {
  std::mutex mutex;
  std::vector<Memory> blocks;
  size_t bytes = 0;
  std::atomic<size_t> max_bytes = 0;

  Memory take(size_t wanted) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return {};
    const auto found = std::ranges::find_if(
        blocks, [&](const Memory& block) { return block.bytes >= wanted && block.bytes <= wanted + wanted / 8; });
    // The sizes have changed, and the new outputs need the room.
    if (found == blocks.end()) {
      blocks.clear();
      bytes = 0;
      return {};
    }
    Memory block = std::exchange(*found, blocks.back());
    blocks.pop_back();
    bytes -= block.bytes;
    return block;
  }

  // This runs in a destructor, so it uses only the room that the list has.
  void keep(Memory block) noexcept {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock || bytes + block.bytes > max_bytes || blocks.size() == blocks.capacity()) return;
    bytes += block.bytes;
    blocks.push_back(std::move(block));
  }

  void limit(size_t most) noexcept {
    max_bytes = most;
    const std::unique_lock lock(mutex, std::try_to_lock);
    for (; lock && bytes > most; blocks.pop_back()) bytes -= blocks.back().bytes;
  }
};

Tensor OutputPool::take(DType dtype, const Shape& shape) {
  constexpr size_t max_spares = 256;
  const size_t bytes = TensorView(dtype, shape, nullptr).bytes();
  if (bytes < min_pooled_bytes || separates_buffers) return Tensor::uninitialized(dtype, shape);
  if (spares_ == nullptr) {
    spares_ = std::make_shared<Spares>();
    spares_->blocks.reserve(max_spares);
  }
  Memory block = spares_->take(bytes);
  if (block.memory == nullptr) {
    // A little room to spare lets it serve a KV cache that grows in each run.
    block.bytes = round_up(static_cast<int64_t>(bytes), static_cast<int64_t>(std::bit_floor(bytes) / 16));
    block.memory = allocate_from_heap(block.bytes);
  }
  taken_bytes_ += block.bytes;
  std::byte* const data = block.memory.get();
  auto give_back = [pool = std::weak_ptr(spares_), block = std::move(block)](const void* /*data*/) mutable {
    if (const std::shared_ptr<Spares> spares = pool.lock()) spares->keep(std::move(block));
  };
  return Tensor::borrow(dtype, shape, data, std::shared_ptr<const void>(data, std::move(give_back)));
}

void OutputPool::end_run() noexcept {
  if (spares_ != nullptr) spares_->limit(std::exchange(taken_bytes_, 0));
}

}  // namespace treadle
