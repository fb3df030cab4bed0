#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>

#include "shape/expression.h"

namespace treadle {
namespace {

constexpr size_t symbol_count = 3;
using Point = std::array<int64_t, symbol_count>;

// A dimension, and its values at the sample points by plain arithmetic.
struct Sampled {
  Dim dim;
  std::vector<int64_t> values;
};

int64_t floored(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

class RandomDims {
 public:
  explicit RandomDims(uint64_t seed) : random_(seed), points_(24) {
    for (size_t index = 0; index < symbol_count; ++index) {
      const int64_t low = between(0, 3);
      const int64_t high = low + between(1, 12);
      const Interval range{low, between(0, 3) == 0 ? Interval::highest : high};
      Sampled& symbol =
          symbols_.emplace_back(Sampled{table_.new_symbol({"s" + std::to_string(index), "", "x"}, range), {}});
      for (Point& point : points_)
        symbol.values.push_back(point[index] = std::clamp(between(low - 2, high + 2), low, high));
    }
  }

  Sampled draw(int depth) {
    if (depth == 0) return between(0, 2) == 0 ? constant(between(-4, 6)) : symbols_[between(0, symbol_count - 1)];
    const Sampled a = draw(depth - 1);
    const Sampled b = draw(static_cast<int>(between(0, depth - 1)));
    const Sampled divisor = std::count(b.values.begin(), b.values.end(), 0) > 0 ? constant(between(1, 5)) : b;
    switch (between(0, 10)) {
      case 0: return combine(a.dim + b.dim, a, b, std::plus());
      case 1: return combine(a.dim - b.dim, a, b, std::minus());
      case 2: return combine(a.dim * b.dim, a, b, std::multiplies());
      case 3: return combine(floor_div(a.dim, divisor.dim), a, divisor, floored);
      case 4:
        return combine(ceil_div(a.dim, divisor.dim), a, divisor, [](int64_t x, int64_t y) { return -floored(-x, y); });
      case 5:
        return combine(floor_mod(a.dim, divisor.dim), a, divisor,
                       [](int64_t x, int64_t y) { return x - y * floored(x, y); });
      case 6: return combine(min(a.dim, b.dim), a, b, [](int64_t x, int64_t y) { return std::min(x, y); });
      case 7: return combine(max(a.dim, b.dim), a, b, [](int64_t x, int64_t y) { return std::max(x, y); });
      case 8: return combine(is_equal(a.dim, b.dim), a, b, std::equal_to());
      case 9: return combine(is_less(a.dim, b.dim), a, b, std::less());
      default:
        return combine(select(is_less(a.dim, b.dim), b.dim, -a.dim), a, b,
                       [](int64_t x, int64_t y) { return x < y ? y : -x; });
    }
  }

  std::vector<int64_t> evaluated(Dim dim) const {
    std::vector<int64_t> results;
    for (const Point& point : points_) {
      std::vector<int64_t> values(table_.size());
      for (const Expression* part : expressions_in(Dims{dim}))
        values[part->id] = part->symbol != nullptr ? point[part->id] : evaluate(*part, values);
      results.push_back(value_of(dim, values));
    }
    return results;
  }

 private:
  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random_); }
  Sampled constant(int64_t value) const { return {value, std::vector(points_.size(), value)}; }

  static Sampled combine(Dim dim, const Sampled& a, const Sampled& b,
                         const std::function<int64_t(int64_t, int64_t)>& operation) {
    Sampled result{dim, a.values};
    std::transform(a.values.begin(), a.values.end(), b.values.begin(), result.values.begin(), operation);
    return result;
  }

  std::mt19937_64 random_;
  DimTable table_;
  std::vector<Point> points_;
  std::vector<Sampled> symbols_;
};

bool always(const Sampled& a, const Sampled& b, const std::function<bool(int64_t, int64_t)>& relation) {
  return std::equal(a.values.begin(), a.values.end(), b.values.begin(), relation);
}

TEST(Dim, AgreesWithDirectEvaluationAndStaysInItsRange) {
  for (uint64_t seed = 0; seed < 6000; ++seed) {
    RandomDims dims(seed);
    const Sampled sample = dims.draw(static_cast<int>(1 + seed % 3));
    ASSERT_EQ(dims.evaluated(sample.dim), sample.values) << "seed " << seed << ": " << to_string(sample.dim);
    for (const int64_t value : sample.values)
      ASSERT_TRUE(sample.dim.range().contains(value)) << "seed " << seed << ": " << to_string(sample.dim);
  }
}

TEST(Dim, ProvesOnlyWhatIsTrue) {
  size_t proofs = 0;
  for (uint64_t seed = 0; seed < 6000; ++seed) {
    RandomDims dims(seed);
    const Sampled a = dims.draw(static_cast<int>(seed % 3));
    const Sampled b = dims.draw(static_cast<int>(seed / 3 % 3));
    SCOPED_TRACE(to_string(Dims{a.dim, b.dim}));
    ASSERT_TRUE(!surely_at_most(a.dim, b.dim) || always(a, b, std::less_equal()));
    ASSERT_TRUE(!surely_differ(a.dim, b.dim) || always(a, b, std::not_equal_to()));
    ASSERT_TRUE(!surely_multiple(a.dim, b.dim) ||
                always(a, b, [](int64_t x, int64_t y) { return y == 0 ? x == 0 : x % y == 0; }));
    proofs += surely_at_most(a.dim, b.dim) ? 1 : 0;
  }
  EXPECT_GT(proofs, 1000);
}

TEST(Dim, HasOneFormForEqualPolynomials) {
  DimTable table;
  const Dim a = table.new_symbol({"a", "", "x"}, {0, 100});
  const Dim b = table.new_symbol({"b", "", "x"}, {1, 100});
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(floor_div(a * b * 384, b * 32), a * 12);
  EXPECT_EQ(floor_div(a * 4 + 3, 4), a);
  EXPECT_EQ(min(a, 512), a);
  EXPECT_EQ((a * b + 1).range(), (Interval{1, 10001}));
}

TEST(Dim, BroadcastsZeroAgainstOneToZero) {
  DimTable table;
  const Dim a = table.new_symbol({"a", "", "x"}, {0, 9});
  const Dim b = table.new_symbol({"b", "", "x"}, {1, 9});
  EXPECT_EQ(broadcast(0, 1), 0);
  EXPECT_EQ(broadcast(1, a), a);
  EXPECT_EQ(evaluate(*broadcast(a, b).expression(), std::vector<int64_t>{0, 1}), 0);
  EXPECT_TRUE(broadcast(a, b).range().contains(0));
}

TEST(Dim, BroadcastsASizeWithItsCappedSelfToThatSize) {
  DimTable table;
  const Dim a = table.new_symbol({"a", "", "x"}, {0, 999});
  const Dim b = table.new_symbol({"b", "", "x"}, {0, 999});
  EXPECT_EQ(broadcast(min(a, 512), a), a);
  EXPECT_EQ(broadcast(broadcast(b, min(a, 512)), a), broadcast(a, b));
  EXPECT_NE(broadcast(min(a, 512), b), b);
  EXPECT_NE(broadcast(min(a, b), a), a);
}

TEST(Dim, SaturatesInsteadOfOverflowing) {
  EXPECT_EQ(Dim(int64_t{1} << 40) * Dim(int64_t{1} << 40), Interval::highest);
  EXPECT_EQ(Dim(Interval::highest) + 1, Interval::highest);
}

}  // namespace
}  // namespace treadle
