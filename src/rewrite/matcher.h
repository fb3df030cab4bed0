// Finds the ways in which a pattern fits a node.
#pragma once

#include <functional>
#include <vector>

#include "treadle/extend/pattern.h"

namespace treadle {

class Matcher {
 public:
  // Offers each match at `root` to `accept` until that takes one.
  bool find(const Pattern& pattern, Node& root, const std::function<bool(const Match&)>& accept);
  // The nodes of the match in hand that nothing outside it reads, the root first.
  std::vector<Node*> replaced_nodes() const;

 private:
  struct Goal {
    const Pattern::Description* description = nullptr;
    Value* value = nullptr;
  };

  // Meets all open goals, or leaves them and the match as they were.
  bool solve();
  bool meet(const Pattern::Description& wanted, Value* value);
  bool is_self_contained() const;

  Match match_;
  std::vector<Goal> goals_;
  const std::function<bool(const Match&)>* accept_ = nullptr;
};

}  // namespace treadle
