#include "engines/cpu/elementwise/operand_axes.h"

#include <algorithm>
#include <array>

#include "engine_interface/strided_views.h"
#include "treadle/extend/strides.h"

namespace treadle::cpu {

AxisTable merged_axes(const Tiling& tiling, std::span<const int64_t> shape) {
  const Node& node = tiling.node();
  const size_t inputs = node.inputs().size();
  const size_t width = 1 + inputs;
  const int64_t rank = std::ssize(shape);
  std::array<Shape, max_chain_inputs> strides;
  const Pitches& pitches = pitches_of(tiling);
  for (size_t input = 0; input < inputs; ++input) {
    const Value* value = node.input(input);
    Shape stored(tiling.input(input).shape);
    if (value != nullptr && pitches.input(input) != 0)
      stored[axis_stored_at(value->format, std::ssize(stored) - 1)] = pitches.input(input);
    strides[input] = value != nullptr ? broadcast_strides_in(value->format, stored, rank) : Shape(rank, 0);
  }
  AxisTable axes;
  for (int64_t position = 0; position < rank; ++position) {
    const int64_t axis = axis_stored_at(node.output()->format, position);
    const int64_t size = shape[axis];
    if (size == 1) continue;
    bool merges = !axes.empty();
    for (size_t input = 0; merges && input < inputs; ++input) {
      merges = (axes.end() - inputs)[input] == strides[input][axis] * size;
    }
    if (!merges) axes.resize(axes.size() + width, 1);
    int64_t* last = axes.end() - width;
    last[0] *= size;
    for (size_t input = 0; input < inputs; ++input) last[1 + input] = strides[input][axis];
  }
  while (axes.size() < 2 * width) {
    axes.resize(axes.size() + width, 0);
    std::rotate(axes.begin(), axes.end() - width, axes.end());
    axes[0] = 1;
  }
  return axes;
}

void locate_operands(const int64_t* axes, int64_t rank, int64_t index, std::span<int64_t> offsets) {
  std::ranges::fill(offsets, 0);
  for (int64_t position = rank - 1; index > 0; --position) {
    const int64_t* axis = axes + position * (1 + std::ssize(offsets));
    for (size_t input = 0; input < offsets.size(); ++input) offsets[input] += index % axis[0] * axis[1 + input];
    index /= axis[0];
  }
}

}  // namespace treadle::cpu
