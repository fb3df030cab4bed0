// A transposed convolution of a signal to few channels, such as an inverse STFT, would be a GEMM of few columns for
// each phase of its stride. As one plain convolution with a filter for each phase, it is a single wide GEMM.
#include <algorithm>
#include <cmath>

#include "engines/cpu/gemm/micro_kernel.h"
#include "engines/cpu/optimizer.h"
#include "ops/neural/formula.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

int64_t listed(const Node& node, std::string_view name, size_t index, int64_t fallback) {
  return node.attributes.has(name) && index < node.attributes.integers(name).size()
             ? node.attributes.integers(name)[index]
             : fallback;
}

bool has_narrow_phases(const Match& match) {
  const Node& node = match.root();
  const TensorView weights = match["weights"]->constant();
  const int64_t stride = listed(node, "strides", 0, 1);
  if (weights.dtype != DType::float32 || weights.rank() != 3 || weights.size() == 0 || weights.dim(1) >= panel_width ||
      stride < 2 || weights.dim(2) % stride != 0 || (node.input(2) != nullptr && !node.input(2)->is_constant())) {
    return false;
  }
  // An infinite weight would make NaN of the padding.
  return node.attributes.integer("group") == 1 && node.attributes.text("auto_pad") == "NOTSET" &&
         listed(node, "dilations", 0, 1) == 1 && listed(node, "output_padding", 0, 0) == 0 &&
         listed(node, "output_shape", 0, -1) == -1 &&
         std::min(listed(node, "pads", 0, 0), listed(node, "pads", 1, 0)) >= 0 &&
         std::ranges::all_of(read_as<float>(weights), [](float weight) { return std::isfinite(weight); });
}

Value* convolve_with_all_phases(const Match& match, Builder& graph) {
  const Node& node = match.root();
  const TensorView given = match["weights"]->constant();
  const int64_t stride = listed(node, "strides", 0, 1);
  const int64_t channels = given.dim(0);
  const int64_t results = given.dim(1);
  const int64_t taps = given.dim(2) / stride;
  const Tensor weights(DType::float32, {results * stride, channels, taps});
  const Tensor bias(DType::float32, {results * stride});
  const std::vector<float> numbers = read_as<float>(given);
  float* next = weights.values<float>().data();
  for (int64_t filter = 0; filter < results * stride; ++filter) {
    if (node.input(2) != nullptr)
      bias.values<float>()[filter] = element_as<float>(node.input(2)->constant(), filter / stride);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float* window = numbers.data() + (channel * results + filter / stride) * given.dim(2) + filter % stride;
      for (int64_t tap = taps - 1; tap >= 0; --tap) *next++ = window[tap * stride];
    }
  }
  Value* phases = graph.add("Conv", {match["x"], graph.constant(weights), graph.constant(bias)},
                            {{"pads", Integers{taps - 1, taps - 1}}});
  Value* frames = graph.size_of_axis(phases, 2);
  const auto reshaped = [&](Value* value, const Values& inner) {
    Values sizes{graph.size_of_axis(phases, 0), graph.integers({results})};
    sizes.insert(sizes.end(), inner.begin(), inner.end());
    return reshape_to(graph, value, sizes);
  };
  Value* length = graph.add("Mul", {frames, graph.integers({stride})});
  Value* signal = reshaped(
      graph.add("Transpose", {reshaped(phases, {graph.integers({stride}), frames})}, {{"perm", Integers{0, 1, 3, 2}}}),
      {length});
  Value* end = graph.add("Sub", {length, graph.integers({listed(node, "pads", 1, 0)})});
  return graph.add("Slice", {signal, graph.integers({listed(node, "pads", 0, 0)}), end, graph.integers({2})});
}

}  // namespace

void convolve_phases_together(Graph& partition) {
  using namespace pattern;
  const Rewrite rewrites[] = {{.name = "convolve_phases_together",
                               .pattern = either({op("ConvTranspose", {"x", constant("weights")}),
                                                  op("ConvTranspose", {"x", constant("weights"), "bias"})}),
                               .when = has_narrow_phases,
                               .replace = convolve_with_all_phases}};
  apply_rewrites(partition, rewrites);
}

}  // namespace treadle::cpu
