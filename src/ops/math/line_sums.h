// Sums over contiguous lines, in blocks of a fixed size, which compilers vectorise at -O2.
#pragma once

#include <array>
#include <cstdint>

namespace treadle {

inline constexpr int64_t line_block = 8;

// The sum of `term(a[i], b[i])`.
template <class T, class Term>
T sum_of_terms(const T* a, const T* b, int64_t count, const Term& term) {
  std::array<T, line_block> sums{};
  int64_t index = 0;
  for (; index + line_block <= count; index += line_block) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < line_block; ++lane) sums[lane] += term(a[index + lane], b[index + lane]);
  }
  T rest = 0;
  for (; index < count; ++index) rest += term(a[index], b[index]);
  // Pairs keep the chain of additions short.
  return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7])) + rest;
}

template <class T>
T dot_product(const T* a, const T* b, int64_t count) {
  return sum_of_terms(a, b, count, [](T x, T y) { return x * y; });
}

template <class T>
T squared_distance(const T* a, const T* b, int64_t count) {
  return sum_of_terms(a, b, count, [](T x, T y) { return (x - y) * (x - y); });
}

// Multiplies `values` by `factors`, which must not overlap them.
template <class T>
void multiply_by(const T* __restrict factors, T* __restrict values, int64_t count) {
  int64_t index = 0;
  for (; index + line_block <= count; index += line_block) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < line_block; ++lane) values[index + lane] *= factors[index + lane];
  }
  for (; index < count; ++index) values[index] *= factors[index];
}

// Adds `factor` times `terms` to `sums`, which must not overlap them.
template <class T>
void add_multiple(T factor, const T* __restrict terms, T* __restrict sums, int64_t count) {
  int64_t index = 0;
  for (; index + line_block <= count; index += line_block) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < line_block; ++lane) sums[index + lane] += factor * terms[index + lane];
  }
  for (; index < count; ++index) sums[index] += factor * terms[index];
}

}  // namespace treadle
