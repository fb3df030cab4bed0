// The observer that writes a line for each step and each inference.
#include "base/fail.h"
#include "treadle/extend/graph.h"
#include "treadle/extend/kernel.h"
#include "treadle/observer.h"

namespace treadle {
namespace {

std::string tensor_text(const Value* value, const TensorView& tensor) {
  if (value == nullptr) return "_";
  const std::string text = fmt::format("{}{}", name_of(tensor.dtype), to_string(tensor.shape));
  return value->format.is_plain() ? text : text + " as " + value->format.name();
}

// Before its kernel has run, an output that the kernel sizes shows its max.
std::string operands_text(const Operands& operands, bool shows_bounds) {
  const Node& node = operands.node();
  std::string text;
  for (size_t index = 0; index < operands.input_count(); ++index) {
    text += (index > 0 ? ", " : "") + tensor_text(node.input(index), operands.input(index));
  }
  text += shows_bounds && node.definition().shape_class == ShapeClass::bounded ? " -> at most " : " -> ";
  for (size_t index = 0; index < operands.output_count(); ++index) {
    text += (index > 0 ? ", " : "") + tensor_text(node.output(index), operands.output(index));
  }
  return text;
}

class Trace : public Observer {
 public:
  explicit Trace(std::function<void(std::string_view)> write) : write_(std::move(write)) {}

  void after(const StepEvent& step) override {
    std::string line = fmt::format("{:>4} {}", step.index, step.kind);
    if (step.node != nullptr) line += " " + step.node->describe();
    if (step.operands != nullptr) line += fmt::format(" as {} on {}: {}", step.node->op(), step.node->engine, operands_text(*step.operands, false));
    if (step.choice >= 0) line += fmt::format(step.kind == "next" ? fmt::runtime(": iteration {}") : fmt::runtime(": branch {}"), step.choice);
    write_(line);
  }

  void inferred(const Operands& operands) override {
    write_(fmt::format("     infer {}: {}", operands.node().describe(), operands_text(operands, true)));
  }

 private:
  std::function<void(std::string_view)> write_;
};

}  // namespace

std::unique_ptr<Observer> make_trace(std::function<void(std::string_view line)> write) { return std::make_unique<Trace>(std::move(write)); }

}  // namespace treadle
