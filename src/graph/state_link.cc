#include "graph/state_link.h"

#include <algorithm>
#include <numeric>

namespace treadle {

size_t StateLink::origin_axis(size_t stored) const {
  if (!is_cache() || stored > static_cast<size_t>(axis)) return stored;
  return stored == 0 ? axis : stored - 1;
}

void StateLink::store_order(Dims& shape) const {
  if (is_cache()) std::rotate(shape.begin(), shape.begin() + axis, shape.begin() + axis + 1);
}

Integers moved_axis_order(int64_t rank, int64_t from, int64_t to) {
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

}  // namespace treadle
