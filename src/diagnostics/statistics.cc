#include "diagnostics/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "treadle/extend/dtype_set.h"

namespace treadle {

Statistics statistics_of(const TensorView& tensor) {
  Statistics statistics;
  if (!dtypes::convertible.contains(tensor.dtype)) return statistics;
  std::array<double, 1024> block;
  for (int64_t start = 0, size = tensor.size(); start < size; start += std::ssize(block)) {
    const int64_t count = std::min(size - start, std::ssize(block));
    convert_elements(tensor.dtype, tensor.as<std::byte>() + start * size_of(tensor.dtype), DType::float64, block.data(),
                     count);
    for (const double value : std::span(block).first(count)) {
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? statistics.nans
           : value > 0       ? statistics.positive_infinities
                             : statistics.negative_infinities);
        continue;
      }
      ++statistics.finite;
      statistics.zeros += value == 0 ? 1 : 0;
      statistics.min = std::min(statistics.min, value);
      statistics.max = std::max(statistics.max, value);
      statistics.sum += value;
    }
  }
  return statistics;
}

std::string statistics_text(const Statistics& statistics) {
  std::string text;
  if (statistics.finite > 0) {
    text = fmt::format("min {:.6g}, max {:.6g}, mean {:.6g}", statistics.min, statistics.max,
                       statistics.sum / static_cast<double>(statistics.finite));
  }
  const auto add = [&](int64_t count, std::string_view kind) {
    if (count > 0) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, kind);
  };
  add(statistics.zeros, statistics.zeros == 1 ? "zero" : "zeros");
  add(statistics.nans, "NaN");
  add(statistics.positive_infinities, "+inf");
  add(statistics.negative_infinities, "-inf");
  return text.empty() ? "no numbers" : text;
}

}  // namespace treadle
