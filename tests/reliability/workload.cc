#include "reliability/workload.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace treadle::support {

bool is_stress_test() { return std::getenv("TREADLE_STRESS") != nullptr; }

Model mixed_model() {
  return build({{"x", DType::float32, Dimensions{"batch", 8, "length"}}}, [](Builder& graph, const Values& inputs) {
    const Attributes swapped{{"perm", Integers{0, 2, 1}}};
    Value* filters = graph.constant(random_floats({32, 8, 3}, 1));
    Value* image = graph.add("Relu", {graph.add("Conv", {inputs[0], filters}, {{"pads", Integers{1, 1}}})});
    Value* tokens = graph.add("Transpose", {image}, swapped);
    Value* weights = graph.add("Softmax", {graph.add("MatMul", {tokens, image})});
    Value* attended = graph.add("MatMul", {weights, tokens});
    Value* matrix = graph.constant(random_floats({32, 32}, 2));
    const Values results = graph.add_loop(graph.integer(2), nullptr, {attended}, [&](Builder& body, const Values& in) {
      return Values{in[1], body.add("Tanh", {body.add("MatMul", {in[2], matrix})})};
    });
    Value* sums = graph.add("ReduceSum", {results[0], graph.integers({1, 2})});
    return Values{results[0], graph.add("NonZero", {graph.add("Relu", {sums})})};
  });
}

Tensors mixed_inputs(int64_t batch, int64_t length) {
  return {{"x", random_floats({batch, 8, length}, batch * 1000 + length)}};
}

bool have_same_bits(const Tensors& left, const Tensors& right) {
  return std::ranges::equal(left, right, [](const auto& first, const auto& second) {
    const Tensor& tensor = first.second;
    return tensor.shape() == second.second.shape() &&
           std::memcmp(tensor.data(), second.second.data(), tensor.bytes()) == 0;
  });
}

}  // namespace treadle::support
