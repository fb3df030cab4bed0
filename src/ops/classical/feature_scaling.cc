// The operators that change each feature's value and keep the shape.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ops/classical/samples.h"
#include "ops/collection/key_list.h"
#include "ops/definition.h"
#include "ops/math/line_sums.h"

namespace treadle {
namespace {

// A list has one value for all features, or one for each.
void require_value_per_feature(Inference& op, std::string_view name, int64_t count) {
  const Type& x = op.input(0);
  if (count > 1)
    op.require_equal(x.rank() > 0 ? x.dim(-1) : 1, count, "{} has {} values for the shape {}", name, count, x.shape);
}

Values decompose_scaler(Builder& builder, const Node& node) {
  // Only doubles keep their own precision until the end.
  const DType dtype = node.input(0)->type.dtype == DType::float64 ? DType::float64 : DType::float32;
  Value* y = builder.cast(node.input(0), dtype);
  for (const auto& [name, op] : {std::pair{"offset", "Sub"}, {"scale", "Mul"}}) {
    const Reals& values = node.attributes.reals(name);
    if (values.empty()) continue;
    const Tensor operand = Tensor::of(values.size() == 1 ? Shape{} : Shape{std::ssize(values)}, values);
    y = builder.add(op, {y, builder.cast(builder.constant(operand), dtype)});
  }
  return {builder.add("Cast", {y}, {{"to", DType::float32}})};
}

// Calls `change(first, values)` on the input's elements, which then become the output's.
template <class T, class Change>
void map_chunks(const Launch& launch, const Change& change) {
  for_each_chunk<T>(launch.input(0).size(), [&](int64_t first, std::span<T> values) {
    Elements<T>(launch.input(0)).read(first, values);
    change(first, values);
    Elements<T>(launch.output(0)).write(first, values);
  });
}

void binarize(Launch& launch) {
  const float threshold = launch.attributes().real("threshold");
  const auto compare = [=]<class T>(int64_t /*first*/, std::span<T> values) {
    for (T& value : values) value = static_cast<T>(static_cast<int>(value > threshold));
  };
  launch.input(0).dtype == DType::float32 ? map_chunks<float>(launch, compare) : map_chunks<double>(launch, compare);
}

Tensor imputed_values(const Attributes& attributes, DType dtype) {
  return list_attribute(attributes, {dtypes::floats.contains(dtype) ? "imputed_value_floats" : "imputed_value_int64s"});
}

template <class T>
void impute_as(Launch& launch, T missing) {
  const Tensor listed = imputed_values(launch.attributes(), launch.input(0).dtype);
  const int64_t count = listed.size();
  const Elements<T> substitutes(listed);
  map_chunks<T>(launch, [&](int64_t first, std::span<T> values) {
    const bool is_nan_missing = std::isnan(missing);
    for (T& value : values) {
      if (is_nan_missing ? std::isnan(value) : value == missing) [[unlikely]]
        value = substitutes[(first + (&value - values.data())) % count];
    }
  });
}

void impute(Launch& launch) {
  if (launch.input(0).dtype == DType::float32) {
    impute_as<float>(launch, launch.attributes().real("replaced_value_float"));
  } else if (dtypes::floats.contains(launch.input(0).dtype)) {
    impute_as<double>(launch, launch.attributes().real("replaced_value_float"));
  } else {
    impute_as<int64_t>(launch, launch.attributes().integer("replaced_value_int64"));
  }
}

void infer_imputed(Inference& op) {
  const Tensor substitutes = imputed_values(op.attributes(), op.input(0).dtype);
  op.require(static_cast<bool>(substitutes), "has no imputed values for an input of {}", op.input(0).dtype);
  require_value_per_feature(op, "the list of imputed values", substitutes.size());
  same_shape_as_input(op);
}

// Calls `visit(first)` for each whole block of a row that is not all zero bits, as few in a document's features are.
// Returns where the rest starts.
template <class T, class Visit>
int64_t for_each_filled_block(std::span<const T> row, const Visit& visit) {
  const int64_t end = std::ssize(row) / line_block * line_block;
  for (int64_t first = 0; first < end; first += line_block) {
    std::array<uint64_t, line_block * sizeof(T) / sizeof(uint64_t)> words{};
    std::memcpy(words.data(), &row[first], sizeof(words));
    uint64_t bits = 0;
#pragma GCC unroll 8
    for (const uint64_t word : words) bits |= word;
    if (bits != 0) visit(first);
  }
  return end;
}

template <class T, class Term>
double sum_over(std::span<const T> row, const Term& term) {
  std::array<double, line_block> sums{};
  const int64_t rest = for_each_filled_block(row, [&](int64_t first) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < line_block; ++lane) sums[lane] += term(row[first + lane]);
  });
  for (const T value : row.subspan(rest)) sums[0] += term(value);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <class T>
T largest_of(std::span<const T> row) {
  std::array<T, line_block> largest{};
  largest.fill(row.front());
  for (; std::ssize(row) >= line_block; row = row.subspan(line_block)) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < line_block; ++lane) largest[lane] = std::max(largest[lane], row[lane]);
  }
  for (const T value : row) largest[0] = std::max(largest[0], value);
  return std::ranges::max(largest);
}

template <class T>
double norm_of(std::span<const T> row, std::string_view norm) {
  if (norm == "MAX") return largest_of(row);
  return norm == "L1" ? sum_over(row, [](double value) { return std::abs(value); })
                      : std::sqrt(sum_over(row, [](double value) { return value * value; }));
}

template <class Divisor, class T>
void divide_row(std::span<const T> row, Divisor divisor, float* __restrict quotients) {
  const T* __restrict values = row.data();
  std::fill_n(quotients, row.size(), static_cast<float>(0 / divisor));
  const int64_t rest = for_each_filled_block(row, [&](int64_t first) {
    std::array<float, line_block> block{};
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < line_block; ++lane) block[lane] = static_cast<float>(values[first + lane] / divisor);
    std::ranges::copy(block, quotients + first);
  });
  for (int64_t index = rest; index < std::ssize(row); ++index)
    quotients[index] = static_cast<float>(values[index] / divisor);
}

template <class T>
void normalize_as(Launch& launch) {
  const TensorView x = launch.input(0);
  const int64_t features = x.dim(-1);
  const std::string& kind = launch.attributes().text("norm");
  auto* y = launch.output(0).as<float>();
  Scratch scratch(launch);
  const std::span<T> converted = scratch.take<T>(features);
  for (int64_t first = 0, end = x.size(); first < end; first += features) {
    if (x.dtype != dtype_of<T>()) Elements<T>(x).read(first, converted);
    const std::span<const T> row = x.dtype == dtype_of<T>() ? std::span(x.as<T>() + first, features) : converted;
    const double norm = norm_of(row, kind);
    const double divisor = norm != 0 ? norm : 1;
    kind == "MAX" ? divide_row(row, static_cast<T>(divisor), y + first) : divide_row(row, divisor, y + first);
  }
}

void normalize_samples(Launch& launch) {
  launch.input(0).dtype == DType::float32 ? normalize_as<float>(launch) : normalize_as<double>(launch);
}

}  // namespace

void add_feature_scaling(Registry& registry) {
  registry.add_operator({
      .name = "ai.onnx.ml.Scaler",
      .inputs = {required("x", feature_dtypes)},
      .outputs = {required("y", DType::float32)},
      .attributes = {optional_attribute("offset", AttributeKind::reals),
                     optional_attribute("scale", AttributeKind::reals)},
      .infer =
          [](Inference& op) {
            for (const char* name : {"offset", "scale"}) {
              require_value_per_feature(op, name, std::ssize(op.attributes().reals(name)));
            }
            same_shape_as_input(op);
          },
      .decompose = decompose_scaler,
  });
  registry.add_operator({
      .name = "ai.onnx.ml.Binarizer",
      .inputs = {required("x", feature_dtypes, 'T')},
      .outputs = {required("y", feature_dtypes, 'T')},
      .attributes = {{"threshold", 0.0}},
      .infer = same_shape_as_input,
      .reference = binarize,
  });
  registry.add_operator({
      .name = "ai.onnx.ml.Imputer",
      .inputs = {required("x", feature_dtypes, 'T')},
      .outputs = {required("y", feature_dtypes, 'T')},
      .attributes = {optional_attribute("imputed_value_floats", AttributeKind::reals),
                     optional_attribute("imputed_value_int64s", AttributeKind::integers),
                     {"replaced_value_float", 0.0},
                     {"replaced_value_int64", 0}},
      .infer = infer_imputed,
      .reference = impute,
  });
  registry.add_operator({
      .name = "ai.onnx.ml.Normalizer",
      .inputs = {required("x", feature_dtypes)},
      .outputs = {required("y", DType::float32)},
      .attributes = {{"norm", "MAX"}},
      .infer =
          [](Inference& op) {
            const std::string& norm = op.attributes().text("norm");
            op.require(norm == "MAX" || norm == "L1" || norm == "L2", "norm is {}, not MAX, L1 or L2", norm);
            sample_shape(op);
            same_shape_as_input(op);
          },
      .reference = normalize_samples,
      .scratch = [](const Inference& op) { return scratch_for<double>(op.input(0).dim(-1)); },
  });
}

}  // namespace treadle
