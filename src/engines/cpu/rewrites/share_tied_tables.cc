// A language model's last layer often multiplies by its table of embeddings. The look-up then reads that layer's
// panels, so that the table is stored once.
#include <algorithm>
#include <cstring>

#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/optimizer.h"
#include "treadle/extend/layer.h"

namespace treadle::cpu {
namespace {

// A row in a panel is spread over 16 times as many cache lines, which only saving this much is worth.
constexpr size_t min_tied_bytes = size_t{1} << 20;

bool is_transpose_of(const Tensor& weights, const Tensor& table) {
  const int64_t rows = table.shape()[0];
  const int64_t width = table.shape()[1];
  const size_t size = size_of(table.dtype());
  const auto at = [&](const Tensor& matrix, int64_t index) {
    return static_cast<const std::byte*>(matrix.data()) + index * size;
  };
  // Squares keep both sides in the cache.
  constexpr int64_t side = 64;
  for (int64_t top = 0; top < rows; top += side) {
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t row = top; row < std::min(top + side, rows); ++row) {
        const std::byte* first = at(table, row * width + column);
        const std::byte* second = at(weights, column * rows + row);
        if (size == sizeof(float) ? std::memcmp(first, second, sizeof(float)) != 0
                                  : std::memcmp(first, second, size) != 0)
          return false;
      }
    }
  }
  return true;
}

bool multiplies_by(const Node& layer, const Tensor& table) {
  const Value& weights = *layer.input(layer_input::weights);
  if (!weights.is_constant() || weights.type.dtype != table.dtype() || weights.format != panel_format(layer))
    return false;
  const Tensor& stored = weights.constant();
  if (layer.attributes.flag("transposed"))
    return stored.shape() == table.shape() && std::memcmp(stored.data(), table.data(), table.bytes()) == 0;
  return stored.shape() == Shape{table.shape()[1], table.shape()[0]} && is_transpose_of(stored, table);
}

void tie(Node& gather, Node& layer) {
  Value* table = gather.graph().add_constant(gather.input(0)->constant(), gather.input(0)->name);
  layer.attributes.set({"transposed", true});
  table->format = panel_format(layer);
  layer.set_input(layer_input::weights, table);
  gather.set_input(0, table);
}

}  // namespace

void share_tied_tables(Graph& partition) {
  std::vector<Node*> layers = partition.snapshot();
  std::erase_if(layers, [](const Node* node) { return node->op() != fused_linear; });
  for (Node& gather : partition.nodes()) {
    if (gather.op() != "Gather" || gather.attributes.integer("axis") != 0) continue;
    const Value& table = *gather.input(0);
    if (!table.is_constant() || table.type.rank() != 2 || !dtypes::floats.contains(table.type.dtype) ||
        !check_plain_formats(gather) || table.constant().bytes() < min_tied_bytes) {
      continue;
    }
    const auto layer =
        std::ranges::find_if(layers, [&](const Node* node) { return multiplies_by(*node, table.constant()); });
    if (layer != layers.end()) tie(gather, **layer);
  }
  partition.remove_unused();
}

}  // namespace treadle::cpu
