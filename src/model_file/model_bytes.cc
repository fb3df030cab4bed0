#include "model_file/model_bytes.h"

#include <algorithm>
#include <vector>

#include "base/platform/pages.h"
#include "base/platform/threading.h"
#include "model_file/equal_weights.h"
#include "model_file/header.h"

namespace treadle {
namespace {

// Smaller weights have too few whole pages to give back.
constexpr size_t min_shared_bytes = size_t{64} << 10;

using HeldWeight = std::shared_ptr<const SharedBytes>;

void discard(std::span<const std::byte> bytes) {
  discard_pages(pages_within(const_cast<std::byte*>(bytes.data()), bytes.size()));
}

// The weights that some model holds. A forked child starts with none, since another thread may have held the lock.
class WeightPool {
 public:
  static WeightPool& of_process() {
    static WeightPool* pool = [] {
      call_in_forked_children([] { pool = new WeightPool; });
      return new WeightPool;
    }();
    return *pool;
  }

  // Gives an equal weight, or else holds this one.
  HeldWeight find_or_add(const SharedBytes& weight) {
    const uint64_t sample = sample_hash(weight.bytes);
    for (const HeldWeight& known : candidates(sample)) {
      if (known->bytes.size() == weight.bytes.size() && are_equal(weight.bytes, known->bytes.data())) return known;
    }
    // A file that outlives its model, since another shares one weight of it, keeps only that weight's pages.
    const HeldWeight held(new SharedBytes(weight), [](const SharedBytes* unused) {
      discard(unused->bytes);
      delete unused;
    });
    const std::scoped_lock lock(mutex_);
    if (weights_.size() >= next_sweep_) {
      std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_ = 2 * weights_.size() + 1;
    }
    weights_.emplace(sample, held);
    return held;
  }

 private:
  std::vector<HeldWeight> candidates(uint64_t sample) {
    std::vector<HeldWeight> found;
    const std::scoped_lock lock(mutex_);
    for (auto [entry, end] = weights_.equal_range(sample); entry != end && std::ssize(found) < max_equal_samples;
         ++entry) {
      if (HeldWeight known = entry->second.lock()) found.push_back(std::move(known));
    }
    return found;
  }

  std::mutex mutex_;
  std::multimap<uint64_t, std::weak_ptr<const SharedBytes>> weights_;
  size_t next_sweep_ = 0;
};

}  // namespace

SharedBytes ModelBytes::weight(std::span<const std::byte> stored) {
  if (!may_share_ || stored.size() < min_shared_bytes) return {stored, file_.owner};
  auto entry = weights_.lower_bound(stored.data());
  if (entry == weights_.end() || entry->first != stored.data()) {
    // Giving back the pages of one weight must not change another.
    const bool is_clear_before =
        entry == weights_.begin() || std::prev(entry)->first + std::prev(entry)->second->bytes.size() <= stored.data();
    require_intact(is_clear_before && (entry == weights_.end() || entry->first >= stored.data() + stored.size()),
                   "its weights overlap");
    entry = weights_.emplace_hint(entry, stored.data(), WeightPool::of_process().find_or_add({stored, file_.owner}));
    if (entry->second->bytes.data() != stored.data()) discard(stored);
  }
  require_intact(entry->second->bytes.size() == stored.size(), "its weights overlap");
  return {entry->second->bytes, entry->second};
}

SharedBytes ModelBytes::whole() {
  std::call_once(filled_, [&] {
    for (const auto& [place, held] : weights_) {
      if (held->bytes.data() != place) std::ranges::copy(held->bytes, const_cast<std::byte*>(place));
    }
  });
  return {file_.bytes, shared_from_this()};
}

}  // namespace treadle
