// Making a model in code instead of importing it.
#pragma once

#include <memory>
#include <string>

#include "treadle/extend/builder.h"
#include "treadle/model.h"

namespace treadle {

struct ModelGraph;

// A `Builder` for the main graph of a new model. Operators have the form of the newest ONNX opset.
class GraphBuilder : public Builder {
 public:
  explicit GraphBuilder(const Registry& registry = {});
  ~GraphBuilder();

  Value* input(ValueInfo info);
  void output(std::string name, Value* value);

 private:
  explicit GraphBuilder(std::unique_ptr<ModelGraph> model);
  friend Model compile(const GraphBuilder& builder, const CompileOptions& options);

  std::unique_ptr<ModelGraph> model_;
};

// The builder is left as it is. Operators come from its registry; engines and passes from that of `options`.
Model compile(const GraphBuilder& builder, const CompileOptions& options = {});

}  // namespace treadle
