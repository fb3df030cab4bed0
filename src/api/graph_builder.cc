#include "treadle/graph_builder.h"

#include <algorithm>

#include "base/fail.h"
#include "graph/model_graph.h"

namespace treadle {

GraphBuilder::GraphBuilder(const Registry& registry) : GraphBuilder(std::make_unique<ModelGraph>(registry)) {}

GraphBuilder::GraphBuilder(std::unique_ptr<ModelGraph> model) : Builder(*model->graph), model_(std::move(model)) {}

GraphBuilder::~GraphBuilder() = default;

Value* GraphBuilder::input(ValueInfo info) {
  const auto has_name = [&](const ModelInput& known) { return known.info.name == info.name; };
  if (std::any_of(model_->inputs.begin(), model_->inputs.end(), has_name))
    fail<ModelError>("the model already has an input {}", quote(info.name));
  info.has_default = false;
  return model_->add_input({std::move(info)});
}

void GraphBuilder::output(std::string name, Value* value) {
  const auto has_name = [&](const ValueInfo& known) { return known.name == name; };
  if (std::any_of(model_->outputs.begin(), model_->outputs.end(), has_name))
    fail<ModelError>("the model already has an output {}", quote(name));
  if (value == nullptr || &value->graph() != &graph())
    fail<ModelError>("the output {} is no value of the main graph", quote(name));
  if (value->name.empty()) value->name = name;
  model_->add_output({std::move(name)}, value);
}

}  // namespace treadle
