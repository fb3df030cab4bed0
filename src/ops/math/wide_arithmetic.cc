#include "ops/math/wide_arithmetic.h"

#include <bit>
#include <limits>

namespace treadle {

std::vector<int64_t> sort_keys(const TensorView& tensor) {
  using Limits = std::numeric_limits<int64_t>;
  if ((dtypes::floats | dtypes::narrow_floats).contains(tensor.dtype)) {
    std::vector<int64_t> keys;
    for (const double value : read_as<double>(tensor)) {
      const auto magnitude = std::bit_cast<int64_t>(std::fabs(value));
      keys.push_back(std::isnan(value) ? Limits::max() : (value < 0 ? -magnitude : magnitude));
    }
    return keys;
  }
  std::vector<int64_t> keys = read_as<int64_t>(tensor);
  if (tensor.dtype == DType::uint64) {
    for (int64_t& key : keys) key ^= Limits::min();
  }
  return keys;
}

}  // namespace treadle
