// Scores are kept as [key, lane], with a query in each lane. Keys and values are then read where they lie, whatever
// their strides, and only the few queries are transposed.
#include "engines/cpu/rows/attention_block.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/rows/simd/attention_block.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engines/cpu/rows/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// The sums of a tile take half of AVX-512's registers, and three quarters of AVX2's.
constexpr int tile_keys = lanes == 16 ? 8 : 6;
constexpr int tile_queries = lanes == 16 ? 8 : std::min<int>(lanes, 4);
// With no more queries than this, so many lanes would idle that it is faster to lay the keys along them.
constexpr int64_t few_queries = lanes / 4;
constexpr int few_at_once = 4;
// A weight below e^-80 of the largest is taken as 0: multiplying denormals costs a hundred cycles each.
constexpr float negligible_score = -80;

struct KeyRange {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

// The keys that any of the queries [first, first + count) sees.
KeyRange visible_keys(const AttentionBlock& block, int64_t first, int64_t count) {
  const int64_t left = block.options.left_window;
  const int64_t right = block.options.right_window;
  const int64_t position = saturating_add(block.position, first * block.position_step);
  const int64_t begin = left < 0 ? 0 : std::clamp<int64_t>(saturating_subtract(position, left), 0, block.keys);
  const int64_t reach = (count - 1) * block.position_step + 1;
  const int64_t end = right < 0 ? block.keys : saturating_add(saturating_add(position, right), reach);
  return {begin, std::clamp(end, begin, block.keys)};
}

HWY_INLINE Vector weight_of(Vector below_largest) {
  Vector rounded;
  const Vector fraction = math_detail::reduced_expm1(floats, below_largest, rounded);
  const Vector scale = math_detail::power_of_two(floats, rounded);
  return hn::IfThenZeroElse(hn::Lt(below_largest, splat(negligible_score)), hn::MulAdd(fraction, scale, scale));
}

// The mask of one query for `count` keys, bools as numbers.
HWY_INLINE Vector load_mask(const AttentionBlock& block, int64_t query, int64_t key, int64_t count) {
  const int64_t offset = query * block.mask_query_stride + key * block.mask_key_stride;
  if (!block.options.mask_is_boolean) {
    const float* numbers = static_cast<const float*>(block.mask) + offset;
    return block.mask_key_stride == 0 ? splat(*numbers) : load_some(numbers, count);
  }
  const uint8_t* flags = static_cast<const uint8_t*>(block.mask) + offset;
  if (block.mask_key_stride == 0) return splat(*flags);
  const hn::Rebind<uint8_t, Floats> bytes;
  const auto narrow = count >= lanes ? hn::LoadU(bytes, flags) : load_partial(bytes, flags, count);
  return hn::ConvertTo(floats, hn::PromoteTo(hn::RebindToSigned<Floats>(), narrow));
}

HWY_INLINE void mask_scores(const AttentionOptions& options, Vector mask, float* scores) {
  const Vector score = load(scores);
  store(options.mask_is_boolean ? hn::IfThenElse(hn::Eq(mask, splat(0)), splat(options.mask_fill), score)
                                : hn::Add(score, mask),
        scores);
}

HWY_NOINLINE void cap_scores(float cap, float* scores, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes) {
    store(hn::Mul(tanh(floats, hn::Div(load(scores + i), splat(cap))), splat(cap)), scores + i);
  }
}

// Weights times values, for one or more queries.
struct Blend {
  const float* weights;
  KeyRange keys;
  // For each query.
  const float* factors;
  float* output;
  int64_t queries;
  // From one query's weights to the next's.
  int64_t pitch = 1;
};

// The weights of `Queries` queries, in neighbouring lanes or each in a row of its own, by `Vectors` of the values, the
// last of which may be partial.
template <int Queries, int Vectors, int64_t WeightStride>
HWY_NOINLINE void blend_tile(const AttentionBlock& block, const Blend& blend, int64_t column) {
  const int64_t last_count = block.value_size - column - (Vectors - 1) * lanes;
  const int64_t stride = block.v_stride;
  Vector sums[Queries][Vectors];
  unrolled<Queries * Vectors>([&](int i) HWY_ATTR { sums[i / Vectors][i % Vectors] = splat(0); });
  const float* values = block.v + blend.keys.begin * stride + column;
  int64_t places[Queries];
  unrolled<Queries>(
      [&](int i) { places[i] = WeightStride > 1 ? i : std::min<int64_t>(i, blend.queries - 1) * blend.pitch; });
  const float* const end = blend.weights + blend.keys.size() * WeightStride;
  for (const float* weights = blend.weights; weights != end; weights += WeightStride, values += stride) {
    Vector row[Vectors];
    unrolled<Vectors>(
        [&](int v) HWY_ATTR { row[v] = Vectors == 1 ? load_some(values, last_count) : load(values + v * lanes); });
    unrolled<Queries * Vectors>([&](int i) HWY_ATTR {
      Vector& sum = sums[i / Vectors][i % Vectors];
      sum = hn::MulAdd(splat(weights[places[i / Vectors]]), row[i % Vectors], sum);
    });
  }
  unrolled<Queries * Vectors>([&](int i) HWY_ATTR {
    const int query = i / Vectors;
    if (query >= blend.queries) return;
    const Vector result = hn::Mul(sums[query][i % Vectors], splat(blend.factors[query]));
    store_some(result, blend.output + query * block.output_stride + column + i % Vectors * lanes,
               Vectors == 1 ? last_count : lanes);
  });
}

template <int Queries, int Vectors, int64_t WeightStride>
void blend_values(const AttentionBlock& block, const Blend& blend) {
  int64_t column = 0;
  for (; column + Vectors * lanes <= block.value_size; column += Vectors * lanes) {
    blend_tile<Queries, Vectors, WeightStride>(block, blend, column);
  }
  for (; column < block.value_size; column += lanes) blend_tile<Queries, 1, WeightStride>(block, blend, column);
}

void summarize(const AttentionBlock& block, int64_t query, float largest, float sum) {
  if (!block.summarizes) return;
  float* summary = block.output + query * block.output_stride + block.value_size;
  summary[0] = largest;
  summary[1] = sum;
}

HWY_INLINE void prefetch_rows(const float* rows, int64_t stride, int64_t count, int64_t size) {
  constexpr int64_t line = buffer_alignment / sizeof(float);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t column = 0; column < size; column += line) __builtin_prefetch(rows + row * stride + column, 0, 2);
  }
}

// The scores of one query for up to a vector of keys. Lanes past the end repeat the last key.
HWY_INLINE Vector scores_of_keys(const AttentionBlock& block, const float* q, int64_t first, int64_t count) {
  Vector sums[lanes];
  unrolled<lanes>([&](int lane) HWY_ATTR { sums[lane] = splat(0); });
  for_vectors(block.size, [&](int64_t i, auto width) HWY_ATTR {
    const float* k = block.k + first * block.k_stride + i;
    const Vector part = load_some(q + i, width);
    unrolled<lanes>([&](int lane) HWY_ATTR {
      sums[lane] = hn::MulAdd(part, load_some(k, width), sums[lane]);
      if (lane + 1 < count) k += block.k_stride;
    });
  });
  return hn::Mul(sum_of_each(sums), splat(block.options.scale));
}

// Turns one query's scores into weights, and returns the factor that they still need.
float weigh_along_lanes(const AttentionBlock& block, int64_t query, KeyRange keys, float* scores) {
  if (block.options.softcap > 0) cap_scores(block.options.softcap, scores, keys.size());
  for (int64_t i = 0; block.mask != nullptr && i < keys.size(); i += lanes) {
    mask_scores(block.options, load_mask(block, query, keys.begin + i, keys.size() - i), scores + i);
  }
  const KeyRange own = visible_keys(block, query, 1);
  std::fill(scores, scores + (own.begin - keys.begin), minus_infinity);
  std::fill(scores + (own.end - keys.begin), scores + round_up(keys.size(), lanes), minus_infinity);
  Vector largest = splat(lowest_peak);
  for (int64_t i = 0; i < keys.size(); i += lanes) largest = hn::Max(largest, load(scores + i));
  largest = hn::MaxOfLanes(floats, largest);
  Vector sums = splat(0);
  for (int64_t i = 0; i < keys.size(); i += lanes) {
    const Vector weights = weight_of(hn::Sub(load(scores + i), largest));
    store(weights, scores + i);
    sums = hn::Add(sums, weights);
  }
  const float sum = total(sums);
  summarize(block, query, hn::GetLane(largest), sum);
  if (!zeroes_row(block.options, sum)) return 1 / sum;
  std::fill_n(scores, keys.size(), 0.0F);
  return 1;
}

// Up to `few_at_once` queries, with the keys along the lanes. Each key and value is read from memory once.
void attend_few(const AttentionBlock& block, int64_t first, int64_t count, float* scores) {
  const KeyRange keys = visible_keys(block, first, count);
  const int64_t pitch = round_up(keys.size(), lanes);
  for (int64_t key = keys.begin; key < keys.end; key += lanes) {
    const int64_t width = std::min(lanes, keys.end - key);
    // A cache comes from memory, in rows too far apart for the processor to see that they are wanted.
    if (block.summarizes) {
      prefetch_rows(block.k + (key + width) * block.k_stride, block.k_stride, std::min(lanes, keys.end - key - width),
                    block.size);
      prefetch_rows(block.v + key * block.v_stride, block.v_stride, width, block.value_size);
    }
    for (int64_t query = 0; query < count; ++query) {
      store(scores_of_keys(block, block.q + (first + query) * block.q_stride, key, width),
            scores + query * pitch + key - keys.begin);
    }
  }
  float factors[few_at_once];
  for (int64_t query = 0; query < count; ++query) {
    factors[query] = weigh_along_lanes(block, first + query, keys, scores + query * pitch);
  }
  const Blend blend{scores, keys, factors, block.output + first * block.output_stride, count, pitch};
  (count == 1 ? blend_values<1, 4, 1> : blend_values < few_at_once, lanes == 16 ? 4 : 2, 1 >)(block, blend);
}

// The queries that share the lanes of a vector.
struct QueryGroup {
  int64_t first;
  int64_t count;
  // [key, lane], from the first key of the range.
  float* scores;
};

// Fills [size, lane] with scaled queries, and idle lanes with zeros.
void transpose_queries(const AttentionBlock& block, const QueryGroup& group, float* target) {
  const Vector scale = splat(block.options.scale);
  for (int64_t column = 0; column < block.size; column += lanes) {
    const float* q = block.q + group.first * block.q_stride + column;
    Vector rows[lanes];
    for (int64_t lane = 0; lane < lanes; ++lane) {
      rows[lane] =
          lane < group.count ? hn::Mul(load_some(q + lane * block.q_stride, block.size - column), scale) : splat(0);
    }
    transpose(rows, target + column * lanes);
  }
}

// Writes whole tiles of keys, so a little past the range.
template <int Groups>
HWY_NOINLINE void compute_scores(const AttentionBlock& block, KeyRange keys, const float* queries, int64_t query_stride,
                                 const QueryGroup* groups) {
  const int64_t size = block.size;
  for (int64_t key = keys.begin; key < keys.end; key += tile_keys) {
    const float* rows[tile_keys];
    unrolled<tile_keys>([&](int i) { rows[i] = block.k + std::min(key + i, keys.end - 1) * block.k_stride; });
    Vector sums[tile_keys][Groups];
    unrolled<tile_keys * Groups>([&](int i) HWY_ATTR { sums[i / Groups][i % Groups] = splat(0); });
    for (int64_t column = 0; column < size; ++column) {
      Vector q[Groups];
      unrolled<Groups>([&](int group) HWY_ATTR { q[group] = load(queries + group * query_stride + column * lanes); });
      unrolled<tile_keys * Groups>([&](int i) HWY_ATTR {
        Vector& sum = sums[i / Groups][i % Groups];
        sum = hn::MulAdd(splat(rows[i / Groups][column]), q[i % Groups], sum);
      });
    }
    unrolled<Groups>([&](int group) HWY_ATTR {
      float* scores = groups[group].scores + (key - keys.begin) * lanes;
      unrolled<tile_keys>([&](int i) HWY_ATTR { store(sums[i][group], scores + i * lanes); });
    });
  }
}

void mask_group(const AttentionBlock& given, KeyRange keys, const QueryGroup& group) {
  // A copy, which the stores to the scores cannot be suspected of changing.
  const AttentionBlock block = given;
  const float open = block.options.mask_is_boolean ? 1 : 0;
  const int64_t queries = block.mask_query_stride == 0 ? 1 : group.count;
  for (int64_t first = 0; first < keys.size(); first += lanes) {
    const int64_t count = std::min(lanes, keys.size() - first);
    Vector rows[lanes];
    auto is_open = hn::FirstN(floats, lanes);
    for (int64_t lane = 0; lane < queries; ++lane) {
      rows[lane] = first_or(load_mask(block, group.first + lane, keys.begin + first, count), count, open);
      is_open = hn::And(is_open, hn::Eq(rows[lane], splat(open)));
    }
    if (hn::AllTrue(floats, is_open)) continue;
    float* scores = group.scores + first * lanes;
    HWY_ALIGN float by_key[lanes * lanes];
    if (queries == 1) {
      store(rows[0], by_key);
      for (int64_t i = 0; i < count; ++i) mask_scores(block.options, splat(by_key[i]), scores + i * lanes);
    } else {
      for (int64_t lane = queries; lane < lanes; ++lane) rows[lane] = splat(open);
      transpose(rows, by_key);
      for (int64_t i = 0; i < count; ++i) mask_scores(block.options, load(by_key + i * lanes), scores + i * lanes);
    }
  }
}

void hide_outside_window(const AttentionBlock& block, KeyRange keys, const QueryGroup& group) {
  for (int64_t lane = 0; lane < group.count; ++lane) {
    const KeyRange own = visible_keys(block, group.first + lane, 1);
    for (const KeyRange hidden : {KeyRange{keys.begin, own.begin}, KeyRange{own.end, keys.end}}) {
      for (int64_t key = hidden.begin; key < hidden.end; ++key)
        group.scores[(key - keys.begin) * lanes + lane] = minus_infinity;
    }
  }
}

Vector largest_scores(const float* scores, int64_t keys) {
  Vector even = splat(lowest_peak);
  Vector odd = even;
  int64_t key = 0;
  for (; key + 4 <= keys; key += 4, scores += 4 * lanes) {
    even = hn::Max(even, hn::Max(load(scores), load(scores + lanes)));
    odd = hn::Max(odd, hn::Max(load(scores + 2 * lanes), load(scores + 3 * lanes)));
  }
  for (; key < keys; ++key, scores += lanes) even = hn::Max(even, load(scores));
  return hn::Max(even, odd);
}

bool are_finite(const float* rows, int64_t stride, int64_t size, KeyRange keys) {
  Vector zero_if_finite = splat(0);
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    for_vectors(size, [&](int64_t i, auto count) HWY_ATTR {
      zero_if_finite = hn::Or(zero_if_finite, hn::Mul(load_some(rows + key * stride + i, count), splat(0)));
    });
  }
  return hn::AllFalse(floats, hn::IsNaN(zero_if_finite));
}

// Drops the last keys while they add nothing: all their weights are zero and their values finite. That is padding, or
// the upper half of a causal mask that came as a tensor.
KeyRange without_masked_tail(const AttentionBlock& block, KeyRange keys, const QueryGroup& group, Vector largest) {
  int64_t end = keys.end;
  for (; end > keys.begin; --end) {
    const Vector below_largest = hn::Sub(load(group.scores + (end - 1 - keys.begin) * lanes), largest);
    if (!hn::AllTrue(floats, hn::Lt(first_or(below_largest, group.count, minus_infinity), splat(negligible_score))))
      break;
  }
  return are_finite(block.v, block.v_stride, block.value_size, {end, keys.end}) ? KeyRange{keys.begin, end} : keys;
}

// From raw scores to the output.
void finish_group(const AttentionBlock& block, KeyRange keys, const QueryGroup& group) {
  const AttentionOptions& options = block.options;
  float* const scores = group.scores;
  if (options.softcap > 0) cap_scores(options.softcap, scores, keys.size() * lanes);
  if (block.mask != nullptr) mask_group(block, keys, group);
  if (options.left_window >= 0 || options.right_window >= 0) hide_outside_window(block, keys, group);
  const Vector largest = largest_scores(scores, keys.size());
  keys = without_masked_tail(block, keys, group, largest);

  Vector sums = splat(0);
  for (int64_t i = 0; i < keys.size() * lanes; i += lanes) {
    const Vector weights = weight_of(hn::Sub(load(scores + i), largest));
    store(weights, scores + i);
    sums = hn::Add(sums, weights);
  }
  HWY_ALIGN float factors[lanes];
  store(hn::Div(splat(1), sums), factors);
  if (block.summarizes || !hn::AllTrue(floats, hn::Gt(sums, splat(0)))) {
    HWY_ALIGN float peaks[lanes];
    HWY_ALIGN float totals[lanes];
    store(largest, peaks);
    store(sums, totals);
    for (int64_t lane = 0; lane < group.count; ++lane) {
      summarize(block, group.first + lane, peaks[lane], totals[lane]);
      if (!zeroes_row(options, totals[lane])) continue;
      for (int64_t key = 0; key < keys.size(); ++key) scores[key * lanes + lane] = 0;
      factors[lane] = 1;
    }
  }
  for (int64_t lane = 0; lane < group.count; lane += tile_queries) {
    float* output = block.output + (group.first + lane) * block.output_stride;
    blend_values<tile_queries, 2, lanes>(block, {scores + lane, keys, factors + lane, output, group.count - lane});
  }
}

// Drops the last keys before any score is computed, where a mask that came as a tensor hides them from all queries as
// surely as a window would: no score outweighs it, each query sees some key, and nothing dropped could make a NaN.
KeyRange without_hidden_tail(const AttentionBlock& block, KeyRange keys, int64_t first, int64_t count) {
  // Exporters hide with minus infinity or the lowest float.
  constexpr float hiding = -1e38F;
  constexpr float open = -1e30F;
  const AttentionOptions& options = block.options;
  if (block.mask == nullptr || block.mask_key_stride == 0 || options.left_window >= 0 || options.right_window >= 0 ||
      (options.mask_is_boolean && !(options.mask_fill < hiding))) {
    return keys;
  }
  const auto offsets = [&](int64_t query, int64_t key, int64_t width) HWY_ATTR {
    const Vector mask = load_mask(block, query, key, width);
    if (!options.mask_is_boolean) return first_or(mask, width, minus_infinity);
    return hn::IfThenElseZero(hn::Eq(first_or(mask, width, 0), splat(0)), splat(minus_infinity));
  };
  // The last query of a causal mask sees the most, so the others have little left to look at.
  int64_t end = keys.begin;
  const int64_t last = block.mask_query_stride == 0 ? first : first + count - 1;
  for (int64_t query = last; query >= first && end < keys.end; --query) {
    for (int64_t key = end + (keys.end - 1 - end) / lanes * lanes; key >= end; key -= lanes) {
      if (hn::AllTrue(floats, hn::Lt(offsets(query, key, keys.end - key), splat(hiding)))) continue;
      end = std::min(key + lanes, keys.end);
    }
  }
  if (end == keys.end) return keys;
  for (int64_t query = first; query <= last; ++query) {
    int64_t key = keys.begin;
    while (key < end && hn::AllFalse(floats, hn::Gt(offsets(query, key, end - key), splat(open)))) key += lanes;
    if (key >= end) return keys;
  }
  const KeyRange tail{end, keys.end};
  const bool is_finite = are_finite(block.k, block.k_stride, block.size, tail) &&
                         are_finite(block.v, block.v_stride, block.value_size, tail);
  return is_finite ? KeyRange{keys.begin, end} : keys;
}

// Up to two vectors of queries.
void attend_together(const AttentionBlock& block, int64_t first, int64_t count, float* workspace) {
  const KeyRange keys = without_hidden_tail(block, visible_keys(block, first, count), first, count);
  const int64_t query_stride = round_up(block.size, lanes) * lanes;
  float* scores = workspace + 2 * query_stride;
  const QueryGroup groups[] = {{first, std::min(count, lanes), scores},
                               {first + lanes, count - lanes, scores + (keys.size() + tile_keys) * lanes}};
  const int64_t group_count = divide_up(count, lanes);
  for (int64_t i = 0; i < group_count; ++i) transpose_queries(block, groups[i], workspace + i * query_stride);
  (group_count == 1 ? compute_scores<1> : compute_scores<2>)(block, keys, workspace, query_stride, groups);
  for (int64_t i = 0; i < group_count; ++i) finish_group(block, keys, groups[i]);
}

void attend(const AttentionBlock& block, float* workspace) {
  const int64_t spare = block.queries % lanes;
  const int64_t together = spare <= few_queries ? block.queries - spare : block.queries;
  for (int64_t first = 0; first < together; first += 2 * lanes) {
    attend_together(block, first, std::min(2 * lanes, together - first), workspace);
  }
  for (int64_t first = together; first < block.queries; first += few_at_once) {
    attend_few(block, first, std::min<int64_t>(few_at_once, block.queries - first), workspace);
  }
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

AttendFunction* attend_function(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(attend), HWY_CHOOSE_NEON(attend), HWY_CHOOSE_AVX2(attend),
                      HWY_CHOOSE_AVX3(attend));
}

}  // namespace treadle::cpu
#endif
