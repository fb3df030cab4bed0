// Seeded random choices that favour the values at which code goes wrong.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "treadle/extend/dtype_set.h"
#include "treadle/extend/tensor_view.h"

namespace treadle::fuzz {

class Choices {
 public:
  explicit Choices(uint32_t seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  template <class T>
  T among(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }
  // `items` is not empty.
  auto& item_of(auto& items) { return items[below(items.size())]; }

  int64_t extreme_integer() {
    return among<int64_t>({INT64_MIN, INT64_MIN + 1, INT32_MIN, -100, 255, 1000, 65536, INT32_MAX, int64_t{1} << 32,
                           int64_t{1} << 40, int64_t{1} << 62, INT64_MAX - 1, INT64_MAX});
  }
  int64_t integer() { return one_in(4) ? extreme_integer() : static_cast<int64_t>(below(12)) - 3; }
  float real() { return among<float>({0, 1, -1, 0.5F, 2, 1e-30F, 1e10F, -1e10F, 1e30F, INFINITY, -INFINITY, NAN}); }
  int64_t size() {
    return one_in(12) ? extreme_integer() & INT64_MAX
                      : among<int64_t>({0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 32, 33, 65});
  }

  DType dtype(DTypeSet allowed = dtypes::tensors) {
    for (;;) {
      const auto dtype = static_cast<DType>(below(64));
      if (allowed.contains(dtype)) return dtype;
    }
  }

  // Most tensors are tame, so that runs get past the checks of indices.
  Tensor tensor(DType dtype, const Shape& shape) {
    if (dtype == DType::string) {
      std::vector<std::string> texts(element_count(shape));
      for (std::string& text : texts) text = among({"", "a", "b c", "1.5", "-7", "\xff", "É"});
      return Tensor::strings(shape, texts);
    }
    const Tensor result(dtype, shape);
    const bool is_wild = one_in(3);
    const size_t spread = 2 + below(3);
    if (dtypes::floats.contains(dtype)) {
      std::vector<float> values(result.size());
      for (float& value : values) value = is_wild ? real() : static_cast<float>(below(64)) / 16 - 1;
      write_from(values, result);
    } else if (dtypes::convertible.contains(dtype)) {
      std::vector<int64_t> values(result.size());
      for (int64_t& value : values) value = is_wild ? integer() : static_cast<int64_t>(below(spread));
      write_from(values, result);
    }
    return result;
  }

 private:
  std::minstd_rand random_;
};

}  // namespace treadle::fuzz
