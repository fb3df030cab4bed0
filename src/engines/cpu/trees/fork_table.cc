#include "engines/cpu/trees/fork_table.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace treadle::cpu {
namespace {

template <class T>
class ForkWriter {
 public:
  explicit ForkWriter(std::vector<Fork<T>>& forks) : forks_(forks) {}

  TreeEntry add(const Branch& branch, TreeEntry if_true, TreeEntry if_false) {
    feature_ = branch.feature;
    const double threshold = branch.threshold;
    const bool nan_is_true = branch.is_true_for_nan;
    switch (branch.comparison) {
      case Comparison::at_most: return split(at_most(threshold), if_true, if_false, nan_is_true);
      case Comparison::less: return split(below(threshold), if_true, if_false, nan_is_true);
      case Comparison::at_least: return split_above(below(threshold), threshold, if_true, if_false, nan_is_true);
      case Comparison::greater: return split_above(at_most(threshold), threshold, if_true, if_false, nan_is_true);
      case Comparison::equal: return search({&threshold, 1}, if_true, if_false, nan_is_true);
      case Comparison::unequal: return search({&threshold, 1}, if_false, if_true, false);
      case Comparison::member: break;
    }
    return search(branch.members, if_true, if_false, nan_is_true);
  }

 private:
  static constexpr T infinity = std::numeric_limits<T>::infinity();
  // No value is at most this.
  static constexpr T never = std::numeric_limits<T>::quiet_NaN();

  // The largest T that is at most, or below, a double.
  static T at_most(double bound) {
    const auto nearest = static_cast<T>(bound);
    return nearest > bound ? std::nextafter(nearest, -infinity) : nearest;
  }
  static T below(double bound) {
    const T floor = at_most(bound);
    if (floor != bound) return floor;
    return floor == -infinity ? never : std::nextafter(floor, -infinity);
  }

  // Values up to `bound` go low, and other numbers high.
  TreeEntry split(T bound, TreeEntry low, TreeEntry high, bool nan_is_low) {
    if (nan_is_low) {
      forks_.push_back(
          {std::isnan(bound) ? infinity : below(-bound), feature_ | Fork<T>::negated, {low.fork, high.fork}});
    } else {
      forks_.push_back({bound, feature_, {high.fork, low.fork}});
    }
    return {static_cast<uint32_t>(forks_.size() - 1), std::max(low.depth, high.depth) + 1};
  }

  // No value lies above a threshold that is NaN.
  TreeEntry split_above(T bound, double threshold, TreeEntry high, TreeEntry low, bool nan_is_high) {
    return split(std::isnan(threshold) ? infinity : bound, low, high, !nan_is_high);
  }

  // A binary search among sorted members.
  TreeEntry search(std::span<const double> members, TreeEntry found, TreeEntry absent, bool nan_is_found) {
    if (members.empty()) return split(infinity, absent, nan_is_found ? found : absent, false);
    if (members.size() == 1) {
      const TreeEntry not_above = split(below(members[0]), absent, found, false);
      return split(at_most(members[0]), not_above, absent, nan_is_found);
    }
    const size_t half = members.size() / 2;
    const TreeEntry low = search(members.first(half), found, absent, nan_is_found);
    const TreeEntry high = search(members.subspan(half), found, absent, nan_is_found);
    return split(at_most(members[half - 1]), low, high, false);
  }

  std::vector<Fork<T>>& forks_;
  uint32_t feature_ = 0;
};

}  // namespace

template <class T>
ForkTable<T> make_fork_table(const Forest& forest) {
  ForkTable<T> table;
  const size_t leaves = forest.scoring.leaf_starts.size() - 1;
  table.forks.reserve(leaves + forest.branches.size());
  for (uint32_t leaf = 0; leaf < leaves; ++leaf) table.forks.push_back({0, 0, {leaf, leaf}});

  ForkWriter<T> writer(table.forks);
  std::vector<TreeEntry> entries;
  entries.reserve(forest.branches.size());
  const auto entry_of = [&](TreePlace place) {
    return place < 0 ? TreeEntry{static_cast<uint32_t>(~place), 0} : entries[place];
  };
  for (const Branch& branch : forest.branches) {
    entries.push_back(writer.add(branch, entry_of(branch.if_true), entry_of(branch.if_false)));
  }
  for (const TreePlace root : forest.roots) table.trees.push_back(entry_of(root));
  return table;
}

template ForkTable<float> make_fork_table(const Forest&);
template ForkTable<double> make_fork_table(const Forest&);

}  // namespace treadle::cpu
