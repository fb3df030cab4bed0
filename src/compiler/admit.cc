// What happens once to a graph as it enters the compiler, before any type is known.
#include <set>

#include "base/fail.h"
#include "compiler/stages.h"
#include "graph/structure.h"
#include "rewrite/editing.h"

namespace treadle {
namespace {

void unwrap(Node& wrapper) {
  if (!wrapper.attributes.has("original_type") || wrapper.attributes.text("original_type").empty()) {
    fail<ModelError>("its attribute \"original_type\" must name the operator that it stands for");
  }
  Graph& graph = wrapper.graph();
  const std::string op = wrapper.attributes.text("original_type");
  Node& node = graph.insert(graph.definition(op), wrapper.inputs(), wrapper.outputs().size(), &wrapper);
  node.attributes = wrapper.attributes;
  node.attributes.erase("original_type");
  node.origins = {{wrapper.name(), op}};
  node.engine = wrapper.engine;
  replace_node(wrapper, node.outputs());
}

void expand_scan(Node& scan) {
  Builder builder(scan.graph());
  builder.origins = scan.origins;
  replace_node(scan, scan.definition().decompose(builder, scan));
}

}  // namespace

void admit(Graph& graph, const std::map<std::string, std::string>& pins) {
  std::set<std::string> pinned;
  for_each_graph(graph, [&](Graph& part) {
    bool needs_sorting = false;
    for (Node* node : part.snapshot()) {
      if (const auto pin = pins.find(node->name()); pin != pins.end()) {
        node->engine = pin->second;
        pinned.insert(pin->first);
      }
      try {
        if (node->op() == "FrameworkOp") {
          unwrap(*node);
        } else if (node->op() == "Scan") {
          expand_scan(*node);
          needs_sorting = true;
        }
      } catch (const ModelError& error) {
        fail_at(error, node->describe(), node->name());
      }
    }
    if (needs_sorting) part.sort();
  });
  for (const auto& [name, engine] : pins) {
    if (!pinned.contains(name)) fail<ModelError>("pins: the model has no node {}", quote(name));
  }
}

}  // namespace treadle
