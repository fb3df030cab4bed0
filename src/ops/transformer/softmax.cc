// Softmax, LogSoftmax and Hardmax: each maps every line along one axis to a line of the same length.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/definition.h"

namespace treadle {
namespace {

template <class T>
void map_lines(Launch& launch, void (*function)(std::span<T>)) {
  const TensorView x = launch.input(0);
  const int64_t axis = (launch.attributes().integer("axis") + x.rank()) % x.rank();
  const int64_t length = x.dim(axis);
  const int64_t stride = x.size(axis + 1, x.rank());
  const Elements<T> values(x);
  const Elements<T> results(launch.output(0));
  Scratch scratch(launch);
  const std::span<T> line = scratch.take<T>(length);
  for (int64_t block = 0; block < x.size(); block += length * stride) {
    for (int64_t first = block; first < block + stride; ++first) {
      if (stride == 1) values.read(first, line);
      for (int64_t i = 0; i < length && stride > 1; ++i) line[i] = values[first + i * stride];
      function(line);
      if (stride == 1) results.write(first, line);
      for (int64_t i = 0; i < length && stride > 1; ++i) results.set(first + i * stride, line[i]);
    }
  }
}

void log_softmax_of_line(std::span<double> line) {
  const double* winner = &*std::max_element(line.begin(), line.end());
  const double largest = *winner;
  // The winner's own term is 1, beside which a small sum of the others would be rounded away.
  double others = std::isfinite(largest) ? 0 : std::numeric_limits<double>::quiet_NaN();
  for (const double& value : line) others += &value == winner ? 0 : std::exp(value - largest);
  const double log_sum = std::log1p(others);
  for (double& value : line) value = value - largest - log_sum;
}

void softmax_of_line(std::span<double> line) {
  const double largest = std::ranges::max(line);
  double sum = 0;
  for (double& value : line) {
    value = std::exp(value - largest);
    sum += value;
  }
  for (double& value : line) value /= sum;
}

// As in ArgMax, the first of equals wins, and NaN beats every number.
template <class T>
void hardmax_of_line(std::span<T> line) {
  T* winner = line.data();
  T largest = *winner;
  // Few blocks hold a new largest, which vectors can tell.
  constexpr size_t block = 32;
  for (size_t first = 0; first < line.size() && !std::isnan(largest); first += block) {
    int larger = 0;
    if (first + block <= line.size()) {
      for (size_t index = 0; index < block; ++index) larger += line[first + index] <= largest ? 0 : 1;
      if (larger == 0) continue;
    }
    for (T& value : line.subspan(first, std::min(block, line.size() - first))) {
      if (value <= largest || std::isnan(largest)) continue;
      winner = &value;
      largest = value;
    }
  }
  std::fill(line.begin(), line.end(), T{0});
  *winner = 1;
}

void run_hardmax(Launch& launch) {
  launch.input(0).dtype == DType::float64 ? map_lines(launch, hardmax_of_line<double>)
                                          : map_lines(launch, hardmax_of_line<float>);
}

OpDefinition line_operator(const char* name, void (*reference)(Launch&)) {
  return {
      .name = name,
      .inputs = {required("input", dtypes::floats, 'T')},
      .outputs = {required("output", dtypes::floats, 'T')},
      .attributes = {{"axis", -1}},
      .infer =
          [](Inference& op) {
            op.axis(op.attributes().integer("axis"), op.input(0).rank());
            same_shape_as_input(op);
          },
      .reference = reference,
      .scratch =
          [](const Inference& op) { return scratch_for<double>(op.input(0).dim(op.attributes().integer("axis"))); },
  };
}

}  // namespace

void add_softmaxes(Registry& registry) {
  registry.add_operator(line_operator("Softmax", [](Launch& launch) { map_lines(launch, softmax_of_line); }));
  registry.add_operator(line_operator("LogSoftmax", [](Launch& launch) { map_lines(launch, log_softmax_of_line); }));
  registry.add_operator(line_operator("Hardmax", run_hardmax));
}

}  // namespace treadle
