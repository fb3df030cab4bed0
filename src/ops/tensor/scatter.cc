// Operators that copy a tensor and change the elements that indices point to.
#include <complex>

#include "ops/definition.h"
#include "ops/math/wide_arithmetic.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/bytes.h"
#include "ops/tensor/index_offsets.h"
#include "ops/tensor/mover.h"

namespace treadle {
namespace {

// Calls `visit(target, update)` with the positions of each updated element.
template <class Visit>
void for_each_update(const AddressedRuns& runs, const Visit& visit) {
  for (int64_t run = 0; run < runs.count; ++run) {
    const int64_t offset = runs.next();
    for (int64_t index = 0; index < runs.length; ++index) visit(offset + index, run * runs.length + index);
  }
}

template <class T>
void scatter_mean(const AddressedRuns& runs, Scratch scratch, const Elements<T>& updates, const TensorView& output) {
  const Elements<T> values(output);
  const std::span<int64_t> counts = scratch.take<int64_t>(output.size(), 1);
  const std::span<WideSum<T>> sums = scratch.take<WideSum<T>>(output.size());
  for (int64_t index = 0; index < std::ssize(sums); ++index) sums[index] = values[index];
  for_each_update(runs, [&](int64_t target, int64_t update) {
    ++counts[target];
    sums[target] += updates[update];
  });
  generate_elements<T>(output, [&](int64_t index) {
    WideSum<T> sum = sums[index];
    // Integers round down.
    if (std::is_integral_v<T> && sum < 0) sum -= counts[index] - 1;
    return static_cast<T>(sum / counts[index]);
  });
}

// Sums and products of floats are kept in double and rounded once. Every other reduction is exact in place.
bool accumulates_in_double(std::string_view reduction, DType dtype) {
  return (reduction == "add" || reduction == "mul") && dtypes::floats.contains(dtype) && dtype != DType::float64;
}

template <class T>
void scatter_reducing(const AddressedRuns& runs, Scratch scratch, std::string_view reduction, const TensorView& changes,
                      const TensorView& output) {
  const Elements<T> updates(changes);
  if (reduction == "mean") return scatter_mean(runs, scratch, updates, output);
  T (*combine)(T, T) = wrapping_add<T>;
  if (reduction == "mul") combine = wrapping_multiply<T>;
  if (reduction == "max") combine = larger_or_nan<T>;
  if (reduction == "min") combine = smaller_or_nan<T>;
  const bool is_widened = accumulates_in_double(reduction, output.dtype);
  const std::span<T> widened = is_widened ? scratch.read<T>(output) : std::span<T>();
  const Elements<T> values(is_widened ? TensorView(dtype_of<T>(), output.shape, widened.data()) : output);
  for_each_update(
      runs, [&](int64_t target, int64_t update) { values.set(target, combine(values[target], updates[update])); });
  Elements<T>(output).write(0, widened);
}

Dim scatter_scratch(const Inference& op) {
  const std::string& reduction = op.attributes().text("reduction");
  const Dim size = op.output(0).size();
  if (reduction == "mean") return scratch_for<int64_t>(size) + scratch_for<WideSum<int64_t>>(size);
  return accumulates_in_double(reduction, op.output(0).dtype) ? scratch_for<double>(size) : 0;
}

template <class Part>
void scatter_complex(const AddressedRuns& runs, bool multiplies, const TensorView& changes, const TensorView& output) {
  for_each_update(runs, [&](int64_t target, int64_t update) {
    std::complex<Part>& value = output.as<std::complex<Part>>()[target];
    const std::complex<Part> change = changes.as<std::complex<Part>>()[update];
    value = multiplies ? value * change : value + change;
  });
}

void scatter_runs(const Launch& launch, const AddressedRuns& runs) {
  const TensorView updates = launch.input(2);
  const TensorView output = launch.output(0);
  const std::string& reduction = launch.attributes().text("reduction");
  copy_all(launch.input(0), output);
  if (reduction == "none") {
    for (int64_t run = 0; run < runs.count; ++run)
      copy_run(updates, run * runs.length, output, runs.next(), runs.length);
  } else if (output.dtype == DType::complex64) {
    scatter_complex<float>(runs, reduction == "mul", updates, output);
  } else if (output.dtype == DType::complex128) {
    scatter_complex<double>(runs, reduction == "mul", updates, output);
  } else {
    visit_wide(output.dtype,
               [&]<class T>(T) { scatter_reducing<T>(runs, Scratch(launch), reduction, updates, output); });
  }
}

void infer_scatter_elements(Inference& op) {
  check_element_indices(op, op.input(1).shape);
  check_scatter(op, op.input(1).shape);
}

void scatter_elements(Launch& launch) {
  scatter_runs(launch, address_elements(launch.input(0), launch.input(1), launch.attributes().integer("axis")));
}

void infer_scatter_tuples(Inference& op) {
  if (const std::optional<Dims> addressed = addressed_shape(op, 0)) check_scatter(op, *addressed);
}

void scatter_tuples(Launch& launch) { scatter_runs(launch, address_tuples(launch.input(0), launch.input(1), 0)); }

void infer_cache_update(Inference& op) {
  require_choice(op, "mode", {"linear", "circular"});
  const Type& cache = op.input(0);
  const Type& update = op.input(1);
  const int64_t axis = op.axis(op.attributes().integer("axis"), cache.rank());
  op.require(axis > 0, "the sequence axis cannot be the batch axis");
  constexpr std::string_view message = "an update of shape {} does not fit a cache of shape {}";
  op.require(update.rank() == cache.rank(), message, update.shape, cache.shape);
  op.require_at_most(update.dim(axis), cache.dim(axis), message, update.shape, cache.shape);
  for (int64_t other = 0; other < cache.rank(); ++other) {
    if (other != axis) op.require_equal(update.dim(other), cache.dim(other), message, update.shape, cache.shape);
  }
  if (op.has_input(2)) {
    op.require_equal(list_length(op, 2), cache.dim(0), "write_indices needs one entry for each of {} samples",
                     cache.dim(0));
  }
  same_shape_as_input(op);
}

void update_cache(Launch& launch) {
  const TensorView update = launch.input(1);
  const TensorView output = launch.output(0);
  const int64_t axis = launch.attributes().integer("axis");
  const bool is_circular = launch.attributes().text("mode") == "circular";
  const AroundAxis cache(output, axis);
  const int64_t count = update.dim(axis);
  const Elements<int64_t> starts(launch.input(2));
  copy_all(launch.input(0), output);
  for (int64_t row = 0; row < cache.outer; ++row) {
    int64_t start = starts[row / (cache.outer / output.dim(0))];
    if (is_circular) {
      start = floor_mod(start, cache.length).value();
    } else if (start < 0 || start > cache.length - count) {
      fail<KernelError>("cannot write {} positions at index {} of a cache of length {}", count, start, cache.length);
    }
    for (int64_t position = 0; position < count; ++position) {
      copy_run(update, (row * count + position) * cache.inner, output,
               (row * cache.length + (start + position) % cache.length) * cache.inner, cache.inner);
    }
  }
}

}  // namespace

void add_scatters(Registry& registry) {
  const std::vector<Slot> inputs = {required("indices", dtypes::indices), required("updates", dtypes::tensors, 'T')};
  for (OpDefinition definition :
       {mover("ScatterElements", inputs, {{"axis", 0}, {"reduction", "none"}}, infer_scatter_elements,
              scatter_elements),
        mover("ScatterND", inputs, {{"reduction", "none"}}, infer_scatter_tuples, scatter_tuples)}) {
    definition.scratch = scatter_scratch;
    registry.add_operator(std::move(definition));
  }
  registry.add_operator(mover("TensorScatter",
                              {required("update", dtypes::tensors, 'T'), optional("write_indices", DType::int64)},
                              {{"axis", -2}, {"mode", "linear"}}, infer_cache_update, update_cache));
}

}  // namespace treadle
