// A channel shuffle is exported as a Transpose between two Reshapes, which would take an image out of its channels-last
// format. As a Gather it stays there, and the Slices after it only choose among its indices.
#include <algorithm>

#include "engines/cpu/optimizer.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/slice.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

constexpr int64_t max_shuffled_channels = 1 << 16;

bool shuffles_channels(const Match& match) {
  const Type& image = match["image"]->type;
  const Type& groups = match["groups"]->type;
  if (image.rank() < 3 || groups.rank() < 4 || !image.same_shape(match.root().output()->type) ||
      groups.dim(0) != image.dim(0) || !groups.dim(1).is_constant() || !groups.dim(2).is_constant() ||
      groups.dim(1) * groups.dim(2) != image.dim(1) || image.dim(1).value() > max_shuffled_channels) {
    return false;
  }
  const Integers& order = match.node("swapped").attributes.integers("perm");
  if (std::ssize(order) != groups.rank()) return false;
  for (int64_t axis = 0; axis < groups.rank(); ++axis) {
    if (order[axis] != (axis == 1 || axis == 2 ? 3 - axis : axis)) return false;
  }
  return true;
}

Value* gather_channels(const Match& match, Builder& graph) {
  const int64_t groups = match["groups"]->type.dim(1).value();
  const int64_t width = match["groups"]->type.dim(2).value();
  Integers channels(groups * width);
  for (int64_t index = 0; index < std::ssize(channels); ++index)
    channels[index] = index % groups * width + index / groups;
  return graph.add("Gather", {match["image"], graph.integers(channels)}, {{"axis", 1}});
}

// Where an output of a Split or a Slice starts among its input's channels, or nothing if the node does something else.
std::optional<int64_t> first_channel_taken(const Node& reader, size_t output) {
  const Type& whole = reader.input(0)->type;
  const Type& part = reader.output(output)->type;
  if (part.rank() != whole.rank() || !part.dim(1).is_constant()) return std::nullopt;
  if (reader.op() == "Split") {
    if (from_front(reader.attributes.integer("axis"), whole.rank()) != 1) return std::nullopt;
    Dim first = 0;
    for (size_t earlier = 0; earlier < output; ++earlier) first = first + reader.output(earlier)->type.dim(1);
    return first.is_constant() ? std::optional(first.value()) : std::nullopt;
  }
  return reader.op() == "Slice" ? first_sliced_position(reader, 1) : std::nullopt;
}

// Gives each part that is cut from the result a Gather of its own, if nothing needs the whole.
void gather_parts(Node& gather) {
  const Value& whole = *gather.output();
  if (gather.attributes.integer("axis") != 1 || !gather.input(1)->is_constant() || gather.input(1)->type.rank() != 1 ||
      whole.type.rank() < 3 || whole.is_graph_output()) {
    return;
  }
  std::vector<std::pair<Value*, int64_t>> parts;
  for (Node* reader : whole.users()) {
    if (reader->op() == "Shape") continue;
    for (size_t output = 0; output < reader->outputs().size(); ++output) {
      const std::optional<int64_t> first =
          reader->input(0) == &whole ? first_channel_taken(*reader, output) : std::nullopt;
      if (!first) return;
      parts.emplace_back(reader->output(output), *first);
    }
  }
  const Integers channels = read_as<int64_t>(gather.input(1)->constant());
  // An index out of range must still fail, also in a part that nothing reads.
  const Dim extent = gather.input(0)->type.dim(1);
  if (!std::ranges::all_of(channels, [&](int64_t channel) { return channel >= 0 && channel < extent.range().min; }))
    return;
  for (const auto& [part, first] : parts) {
    Builder graph(*part->producer());
    const Integers own(channels.begin() + first, channels.begin() + first + part->type.dim(1).value());
    gather.graph().replace_uses(part, graph.add("Gather", {gather.input(0), graph.integers(own)}, {{"axis", 1}}));
  }
}

}  // namespace

void gather_shuffled_channels(Graph& partition) {
  using namespace pattern;
  const Pattern swapped = op("Transpose", {op("Reshape", {"image", "group_shape"}).as("groups")}).as("swapped");
  const Rewrite rewrites[] = {{.name = "gather_shuffled_channels",
                               .pattern = op("Reshape", {swapped, "shape"}),
                               .when = shuffles_channels,
                               .replace = gather_channels}};
  if (!apply_rewrites(partition, rewrites)) return;
  for (Node* node : partition.snapshot()) {
    if (node->op() == "Gather") gather_parts(*node);
  }
  partition.remove_unused();
}

}  // namespace treadle::cpu
