// Reads the two ways in which ONNX lists trees.
#include "ops/classical/forest.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <tuple>

#include "ops/collection/key_list.h"

namespace treadle {
namespace {

constexpr int64_t most_places = std::numeric_limits<TreePlace>::max();

int32_t checked_index(std::string_view what, int64_t index, int64_t count) {
  if (index < 0 || index >= std::min(count, most_places))
    fail<ModelError>("{} is {}, which is out of range", what, index);
  return static_cast<int32_t>(index);
}

void require_length(std::string_view name, size_t length, size_t expected) {
  if (length != expected) fail<ModelError>("{} has {} values, but the lists beside it have {}", name, length, expected);
}

const Integers& parallel_integers(const Attributes& attributes, const std::string& name, size_t count) {
  require_length(name, attributes.integers(name).size(), count);
  return attributes.integers(name);
}

// From the attribute `name`, a list or a tensor, or from its twin that holds doubles.
std::vector<double> read_numbers(const Attributes& attributes, const std::string& name) {
  const Tensor list = list_attribute(attributes, {name + "_as_tensor", name});
  if (list && !dtypes::numbers.contains(list.dtype())) fail<ModelError>("{} must hold numbers", name);
  return list ? read_as<double>(list) : std::vector<double>();
}

std::vector<double> parallel_numbers(const Attributes& attributes, const std::string& name, size_t count) {
  std::vector<double> numbers = read_numbers(attributes, name);
  require_length(name, numbers.size(), count);
  return numbers;
}

// The lists that both forms have, with an entry for each node of a tree.
struct NodeLists {
  NodeLists(const Attributes& attributes, const std::string& threshold_name)
      : features(attributes.integers("nodes_featureids")),
        true_ids(parallel_integers(attributes, "nodes_truenodeids", features.size())),
        false_ids(parallel_integers(attributes, "nodes_falsenodeids", features.size())),
        true_for_nan(attributes.integers("nodes_missing_value_tracks_true")),
        thresholds(parallel_numbers(attributes, threshold_name, features.size())) {}

  Branch branch(size_t index, int64_t mode) const {
    return {.comparison = static_cast<Comparison>(checked_index("a node's mode", mode, int64_t{7})),
            .is_true_for_nan = index < true_for_nan.size() && true_for_nan[index] != 0,
            .feature = checked_index("a node's feature", features[index], most_places),
            .threshold = thresholds[index]};
  }

  const Integers& features;
  const Integers& true_ids;
  const Integers& false_ids;
  const Integers& true_for_nan;
  std::vector<double> thresholds;
};

// The sets of all `member` branches are in one list, each ended by NaN.
void read_members(const Attributes& attributes, std::vector<Branch>& branches) {
  const std::vector<double> all = read_numbers(attributes, "membership_values");
  auto next = all.begin();
  for (Branch& branch : branches) {
    if (branch.comparison != Comparison::member) continue;
    if (next == all.end()) fail<ModelError>("membership_values has too few sets");
    const auto end = std::find_if(next, all.end(), [](double value) { return std::isnan(value); });
    branch.members.assign(next, end);
    std::ranges::sort(branch.members);
    branch.members.erase(std::unique(branch.members.begin(), branch.members.end()), branch.members.end());
    next = end == all.end() ? end : end + 1;
  }
}

// TreeEnsemble lists branches and leaves apart, and refers to them by position.
void read_positional_trees(const Attributes& attributes, Forest& forest) {
  ForestScoring& scoring = forest.scoring;
  const Integers& columns = attributes.integers("leaf_targetids");
  const std::vector<double> weights = parallel_numbers(attributes, "leaf_weights", columns.size());
  for (size_t leaf = 0; leaf < columns.size(); ++leaf) {
    scoring.weights.push_back({checked_index("a leaf's target", columns[leaf], scoring.columns), weights[leaf]});
    scoring.leaf_starts.push_back(leaf + 1);
  }

  const NodeLists nodes(attributes, "nodes_splits");
  const int64_t count = std::ssize(nodes.features);
  const Integers& true_is_leaf = parallel_integers(attributes, "nodes_trueleafs", count);
  const Integers& false_is_leaf = parallel_integers(attributes, "nodes_falseleafs", count);
  const std::vector<double> modes = parallel_numbers(attributes, "nodes_modes", count);
  const auto place = [&](int64_t id, int64_t is_leaf) {
    return is_leaf != 0 ? ~checked_index("a leaf's id", id, std::ssize(columns))
                        : checked_index("a node's id", id, count);
  };
  for (int64_t index = 0; index < count; ++index) {
    const int64_t mode = std::lround(std::fmin(std::abs(modes[index]), 255));
    Branch& branch = forest.branches.emplace_back(nodes.branch(index, mode));
    branch.if_true = place(nodes.true_ids[index], true_is_leaf[index]);
    branch.if_false = place(nodes.false_ids[index], false_is_leaf[index]);
  }
  read_members(attributes, forest.branches);
  for (const int64_t root : attributes.integers("tree_roots")) forest.roots.push_back(place(root, 0));
  scoring.aggregation =
      static_cast<Aggregation>(checked_index("aggregate_function", attributes.integer("aggregate_function"), 4));
}

// Finds a node of the older operators by its tree's id and its own.
class NodeIds {
 public:
  NodeIds(const Integers& trees, const Integers& ids) {
    for (size_t index = 0; index < ids.size(); ++index) entries_.emplace_back(trees[index], ids[index], index);
    if (!std::ranges::is_sorted(entries_)) std::ranges::sort(entries_);
  }

  size_t find(int64_t tree, int64_t id) const {
    const auto found = std::ranges::lower_bound(entries_, Entry{tree, id, 0});
    if (found == entries_.end() || *found != Entry{tree, id, std::get<2>(*found)}) {
      fail<ModelError>("tree {} has no node {}", tree, id);
    }
    return std::get<2>(*found);
  }

 private:
  using Entry = std::tuple<int64_t, int64_t, size_t>;
  std::vector<Entry> entries_;
};

// `prefix` starts the names of the lists of weights. A weight of a branch has no effect.
void read_leaf_weights(const Attributes& attributes, const std::string& prefix, const NodeIds& ids,
                       const std::vector<TreePlace>& places, ForestScoring& scoring) {
  const Integers& columns = attributes.integers(prefix + "_ids");
  const Integers& trees = parallel_integers(attributes, prefix + "_treeids", columns.size());
  const Integers& nodes = parallel_integers(attributes, prefix + "_nodeids", columns.size());
  const std::vector<double> weights = parallel_numbers(attributes, prefix + "_weights", columns.size());
  std::vector<TreePlace> owners;
  for (size_t index = 0; index < columns.size(); ++index) {
    owners.push_back(places[ids.find(trees[index], nodes[index])]);
    if (owners.back() < 0) ++scoring.leaf_starts[~owners.back() + 1];
  }
  std::partial_sum(scoring.leaf_starts.begin(), scoring.leaf_starts.end(), scoring.leaf_starts.begin());
  scoring.weights.resize(scoring.leaf_starts.back());
  std::vector<uint32_t> next = scoring.leaf_starts;
  for (size_t index = 0; index < columns.size(); ++index) {
    if (owners[index] >= 0) continue;
    const int32_t column = checked_index("a leaf's class or target", columns[index], scoring.columns);
    scoring.weights[next[~owners[index]]++] = {column, weights[index]};
  }
}

// The older operators have one list of all nodes. The root of a tree is the node that no other leads to.
void read_trees_by_id(const Attributes& attributes, const std::string& weight_prefix, Forest& forest) {
  constexpr std::array<std::string_view, 6> mode_names = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                          "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const NodeLists nodes(attributes, "nodes_values");
  const size_t count = nodes.features.size();
  const Integers& trees = parallel_integers(attributes, "nodes_treeids", count);
  const NodeIds ids(trees, parallel_integers(attributes, "nodes_nodeids", count));
  const Texts& modes = attributes.texts("nodes_modes");
  require_length("nodes_modes", modes.size(), count);

  std::vector<TreePlace> places;
  TreePlace branch_count = 0;
  TreePlace leaf_count = 0;
  for (const std::string& mode : modes) places.push_back(mode == "LEAF" ? ~leaf_count++ : branch_count++);
  std::vector<bool> is_child(count);
  const auto child = [&](int64_t tree, int64_t id) {
    const size_t index = ids.find(tree, id);
    is_child[index] = true;
    return places[index];
  };
  forest.branches.reserve(branch_count);
  for (size_t index = 0; index < count; ++index) {
    if (places[index] < 0) continue;
    const auto mode = std::ranges::find(mode_names, modes[index]);
    if (mode == mode_names.end()) fail<ModelError>("a node has the unknown mode {}", quote(modes[index]));
    Branch& branch = forest.branches.emplace_back(nodes.branch(index, mode - mode_names.begin()));
    branch.if_true = child(trees[index], nodes.true_ids[index]);
    branch.if_false = child(trees[index], nodes.false_ids[index]);
  }
  std::set<int64_t> rooted;
  for (size_t index = 0; index < count; ++index) {
    if (!is_child[index] && rooted.insert(trees[index]).second) forest.roots.push_back(places[index]);
  }
  for (const int64_t tree : trees) {
    if (!rooted.contains(tree)) fail<ModelError>("tree {} has a cycle", tree);
  }
  forest.scoring.leaf_starts.resize(leaf_count + 1);
  read_leaf_weights(attributes, weight_prefix, ids, places, forest.scoring);
  forest.scoring.base_values = read_numbers(attributes, "base_values");
}

// Converters give two classes a single score, under either class's id: a probability if no weight is negative and
// nothing is to turn it into one, and otherwise a margin.
void share_binary_score(ForestScoring& scoring) {
  const auto& weights = scoring.weights;
  const auto has_first_column = [&](const LeafWeight& entry) { return entry.column == weights.front().column; };
  if (scoring.columns != 2 || !std::ranges::all_of(weights, has_first_column)) return;
  const bool is_probability =
      (scoring.transform == ScoreTransform::none || scoring.transform == ScoreTransform::probit) &&
      std::ranges::all_of(weights, [](const LeafWeight& entry) { return entry.weight >= 0; });
  scoring.binary_total = is_probability ? 1 : 0;
  for (LeafWeight& entry : scoring.weights) entry.column = 1;
  if (scoring.base_values.size() == 1) scoring.base_values = {0, scoring.base_values.front()};
}

Aggregation aggregation_named(const std::string& name) {
  constexpr std::array<std::string_view, 4> names = {"AVERAGE", "SUM", "MIN", "MAX"};
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail<ModelError>("aggregate_function is {}, not AVERAGE, SUM, MIN or MAX", quote(name));
  return static_cast<Aggregation>(found - names.begin());
}

// Renumbers the branches so that children come first, which also shows that there is no cycle.
void order_branches(Forest& forest) {
  constexpr TreePlace unseen = -1;
  constexpr TreePlace open = -2;
  std::vector<TreePlace> numbers(forest.branches.size(), unseen);
  const auto is_placed = [&](TreePlace place) { return place < 0 || numbers[place] >= 0; };
  const auto renumber = [&](TreePlace& place) { place = place < 0 ? place : numbers[place]; };
  std::vector<Branch> ordered;
  ordered.reserve(forest.branches.size());
  std::vector<TreePlace> path;
  for (TreePlace& root : forest.roots) {
    if (!is_placed(root)) path.push_back(root);
    while (!path.empty()) {
      Branch& branch = forest.branches[path.back()];
      numbers[path.back()] = open;
      if (const TreePlace next = is_placed(branch.if_true) ? branch.if_false : branch.if_true; !is_placed(next)) {
        if (numbers[next] == open) fail<ModelError>("a tree has a cycle");
        path.push_back(next);
        continue;
      }
      renumber(branch.if_true);
      renumber(branch.if_false);
      numbers[path.back()] = static_cast<TreePlace>(ordered.size());
      ordered.push_back(std::move(branch));
      path.pop_back();
    }
    renumber(root);
  }
  forest.branches = std::move(ordered);
}

bool is_tree_classifier(const Node& node) { return node.op() == "ai.onnx.ml.TreeEnsembleClassifier"; }

}  // namespace

int64_t forest_columns(const Node& node) {
  if (is_tree_classifier(node)) return class_labels(node.attributes).size();
  const int64_t targets = node.attributes.integer("n_targets");
  if (targets < 1 || targets > most_places) fail<ModelError>("n_targets is {}, which is out of range", targets);
  return targets;
}

Forest read_forest(const Node& node) {
  const Attributes& attributes = node.attributes;
  Forest forest;
  ForestScoring& scoring = forest.scoring;
  scoring.columns = forest_columns(node);
  scoring.transform = score_transform(attributes);
  if (is_tree_classifier(node)) {
    read_trees_by_id(attributes, "class", forest);
    scoring.labels = class_labels(attributes);
    share_binary_score(scoring);
  } else if (attributes.has("tree_roots")) {
    read_positional_trees(attributes, forest);
  } else {
    read_trees_by_id(attributes, "target", forest);
    scoring.aggregation = aggregation_named(attributes.text("aggregate_function"));
  }
  if (std::ssize(scoring.base_values) > scoring.columns) {
    fail<ModelError>("has {} base values for {} scores", scoring.base_values.size(), scoring.columns);
  }
  if (!scoring.base_values.empty()) scoring.base_values.resize(scoring.columns);
  scoring.tree_count = std::ssize(forest.roots);
  order_branches(forest);
  return forest;
}

}  // namespace treadle
