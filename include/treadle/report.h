// What a compiled model consists of, for people and tools.
#pragma once

#include <string>
#include <vector>

namespace treadle {

struct ValueReport {
  // Its name in the user's model, or "%" and a number. Empty for an absent optional input.
  std::string name;
  // As in "float32[batch, 384]".
  std::string type;
  // The storage format, or "plain".
  std::string format;
  bool is_constant = false;
};

struct NodeReport {
  std::string op;
  // The nodes of the user's model that this one stands for.
  std::vector<std::string> names;
  // Empty for a node that needs no kernel: a view, shape arithmetic or control flow.
  std::string engine;
  // Why each preferred engine refused it.
  std::vector<std::string> refusals;
  std::vector<ValueReport> inputs;
  std::vector<ValueReport> outputs;
  std::vector<std::vector<NodeReport>> subgraphs;
};

struct ModelReport {
  std::vector<NodeReport> nodes;
  // Each free input dimension with its range, as in "batch: 1..32".
  std::vector<std::string> ranges;
  // The dimension or node because of which there is no memory bound; empty if there is one.
  std::string unbounded_reason;
  // The passes that compiling came to, in order, as in "cpu/fuse_products/residual". Empty for a loaded model.
  std::vector<std::string> passes;
};

}  // namespace treadle
