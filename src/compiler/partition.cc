// Giving each engine's optimiser its own nodes, and nothing else.
#include <algorithm>

#include "base/fail.h"
#include "compiler/stages.h"
#include "graph/structure.h"
#include "rewrite/editing.h"

namespace treadle {
namespace {

// An engine's nodes, moved out of their graph. What they read from the rest is an input here. What the rest reads from
// them is an output here, and an extra input of the graph meanwhile.
class Partition {
 public:
  Partition(Graph& graph, const std::string& engine) : graph_(graph), inner_(graph.context()) {
    // Nodes with effects stay, since their order among other engines' nodes would be lost.
    for (Node* node : graph.snapshot()) {
      if (node->engine == engine && node->subgraphs().empty() && !node->definition().has_effects) inner_.adopt(*node);
    }
    std::unordered_map<const Value*, Value*> inside;
    for (Node& node : inner_.nodes()) {
      for (size_t index = 0; index < node.inputs().size(); ++index) {
        Value* outer = node.input(index);
        if (outer == nullptr || &outer->graph() == &inner_) continue;
        Value*& placeholder = inside[outer];
        if (placeholder == nullptr) placeholder = bring_in(*outer);
        node.set_input(index, placeholder);
      }
      for (Value* output : node.outputs()) hand_out(*output);
    }
  }

  Graph& graph() { return inner_; }

  void merge_back(const std::string& engine) {
    const auto is_intact = [](const Value* value) { return value->format.is_plain(); };
    if (inner_.inputs().size() != arguments_.size() || inner_.outputs().size() != stand_ins_.size() ||
        !std::all_of(inner_.inputs().begin(), inner_.inputs().end(), is_intact) ||
        !std::all_of(inner_.outputs().begin(), inner_.outputs().end(), is_intact)) {
      fail<ModelError>("the optimiser of the engine {} changed the placeholders of its partition", quote(engine));
    }
    inner_.remove_unused();
    for (Node& node : inner_.nodes()) node.engine = engine;
    // The larger side leads the order, and sorting pulls in each node of the other where it is first needed.
    const bool leads = inner_.nodes().size() > graph_.nodes().size() && !graph_.nodes().empty() &&
                       std::none_of(graph_.nodes().begin(), graph_.nodes().end(), has_effects);
    const Values results = inline_graph(inner_, arguments_, graph_, leads ? &graph_.nodes().front() : nullptr);
    for (size_t index = stand_ins_.size(); index-- > 0;) {
      graph_.replace_uses(stand_ins_[index], results[index]);
      graph_.erase_input(graph_.inputs().size() - 1);
    }
    graph_.sort();
    graph_.remove_unused();
  }

 private:
  Value* bring_in(Value& outer) {
    if (outer.is_constant()) return inner_.add_constant(outer.constant(), outer.name);
    arguments_.push_back(&outer);
    return inner_.add_input(outer.name, outer.type);
  }

  void hand_out(Value& value) {
    std::vector<Node*> readers;
    std::copy_if(value.users().begin(), value.users().end(), std::back_inserter(readers),
                 [&](const Node* user) { return &user->graph() == &graph_; });
    if (readers.empty() && !value.is_graph_output()) return;
    Value* stand_in = stand_ins_.emplace_back(graph_.add_input(value.name, value.type));
    for (Node* reader : readers) {
      reader->set_input(std::find(reader->inputs().begin(), reader->inputs().end(), &value) - reader->inputs().begin(),
                        stand_in);
    }
    for (size_t index = 0; value.is_graph_output(); ++index) {
      if (graph_.outputs()[index] == &value) graph_.set_output(index, stand_in);
    }
    inner_.add_output(&value);
  }

  Graph& graph_;
  Graph inner_;
  Values arguments_;
  Values stand_ins_;
};

}  // namespace

void optimize_partitions(Graph& graph, std::span<const NamedEngine> engines) {
  for_each_graph(graph, [&](Graph& part) {
    for (const NamedEngine& entry : engines) {
      Partition partition(part, entry.name);
      run_pass(partition.graph(), entry.name, [&](Graph& own) { entry.engine->optimize(own); });
      partition.merge_back(entry.name);
    }
  });
}

}  // namespace treadle
