// Fourier transforms of whole signals and of their frames. The last axis holds a real part, and perhaps an imaginary
// one.
#include "ops/definition.h"
#include "ops/math/definitions.h"
#include "ops/math/signal/fourier_transform.h"
#include "ops/tensor/arguments.h"

namespace treadle {
namespace {

using Complex = FourierTransform::Complex;

void require_parts(Inference& op, int64_t fewest, int64_t most) {
  const Type& input = op.input(0);
  constexpr std::string_view message = "the last axis of {} must have a size from {} to {}";
  op.require_at_most(fewest, input.dim(-1), message, input.shape, fewest, most);
  op.require_at_most(input.dim(-1), most, message, input.shape, fewest, most);
}

std::vector<Complex> read_complex(const TensorView& tensor, int64_t width) {
  const std::vector<double> parts = read_as<double>(tensor);
  std::vector<Complex> numbers;
  for (size_t index = 0; index < parts.size(); index += width) {
    numbers.emplace_back(parts[index], width == 2 ? parts[index + 1] : 0);
  }
  return numbers;
}

void write_complex(const std::vector<Complex>& numbers, const TensorView& tensor) {
  std::vector<double> parts;
  for (const Complex number : numbers) {
    parts.push_back(number.real());
    if (tensor.dim(-1) == 2) parts.push_back(number.imag());
  }
  write_from(parts, tensor);
}

// The inverse of a one-sided spectrum is a real signal.
bool gives_real_signal(const Attributes& attributes) {
  return attributes.flag("inverse") && attributes.flag("onesided");
}

Dim default_transform_length(const Attributes& attributes, Dim size) {
  return gives_real_signal(attributes) ? 2 * (size - 1) : size;
}

void infer_dft(Inference& op) {
  const Type& input = op.input(0);
  op.require(input.rank() >= 2, "needs a signal axis and an axis of parts, but the input has the shape {}",
             input.shape);
  const bool is_real = gives_real_signal(op.attributes());
  const bool is_halved = op.attributes().flag("onesided") && !is_real;
  require_parts(op, is_real ? 2 : 1, is_halved ? 1 : 2);
  const std::optional<Dim> given_axis = op.has_input(2) ? dim_scalar(op, 2) : Dim(-2);
  Dims shape = input.shape;
  shape.back() = is_real ? 1 : 2;
  if (!given_axis || !given_axis->is_constant()) {
    for (Dim& size : std::span(shape).first(shape.size() - 1)) size = op.unknown_dim();
    return op.set_output(0, std::move(shape));
  }
  const int64_t axis = op.axis(given_axis->value(), input.rank());
  op.require(axis != input.rank() - 1, "the last axis holds real and imaginary parts, and cannot be transformed");
  const std::optional<Dim> length =
      op.has_input(1) ? dim_scalar(op, 1) : default_transform_length(op.attributes(), input.dim(axis));
  if (length) op.require_at_most(1, *length, "the transform would have the length {}", *length);
  shape[axis] = !length ? op.unknown_dim() : (is_halved ? floor_div(*length, 2) + 1 : *length);
  op.set_output(0, std::move(shape));
}

void transform_signals(Launch& launch) {
  const TensorView input = launch.input(0);
  const TensorView output = launch.output(0);
  const int64_t axis = from_front(launch.input(2) ? element_as<int64_t>(launch.input(2)) : -2, input.rank());
  const int64_t length = launch.input(1) ? element_as<int64_t>(launch.input(1))
                                         : default_transform_length(launch.attributes(), input.dim(axis)).value();
  const bool is_mirrored = gives_real_signal(launch.attributes());
  const AroundAxis from({input.dtype, input.shape.first(input.rank() - 1), nullptr}, axis);
  const AroundAxis to({output.dtype, output.shape.first(output.rank() - 1), nullptr}, axis);
  const std::vector<Complex> signals = read_complex(input, input.dim(-1));
  std::vector<Complex> results(static_cast<size_t>(to.lanes() * to.length));
  std::vector<Complex> signal(static_cast<size_t>(length));
  FourierTransform transform(launch, length, launch.attributes().flag("inverse"));
  for (int64_t lane = 0; lane < from.lanes(); ++lane) {
    for (int64_t index = 0; index < length; ++index) {
      if (is_mirrored && index > length / 2) {
        signal[index] = std::conj(signal[length - index]);
      } else {
        signal[index] = index < from.length ? signals[from.offset(lane, index)] : 0;
      }
    }
    const std::span<const Complex> spectrum = transform(signal);
    for (int64_t index = 0; index < to.length; ++index) results[to.offset(lane, index)] = spectrum[index];
  }
  write_complex(results, output);
}

std::optional<Dim> frame_length(Inference& op) {
  if (!op.has_input(2)) return op.has_input(3) ? dim_scalar(op, 3) : op.input(0).dim(1);
  const Dim window = list_length(op, 2);
  if (const std::optional<Dim> stated = op.has_input(3) ? dim_scalar(op, 3) : std::nullopt) {
    return op.require_equal(window, *stated, "the window has {} elements, but frame_length is {}", window, *stated);
  }
  return window;
}

void infer_stft(Inference& op) {
  const Type& signal = op.input(0);
  // PyTorch exports a real signal without the last axis.
  op.require(signal.rank() == 2 || signal.rank() == 3, "needs a signal of shape [batch, length, parts], not {}",
             signal.shape);
  if (signal.rank() == 3) require_parts(op, 1, 2);
  const std::optional<Dim> step = dim_scalar(op, 1);
  const std::optional<Dim> length = frame_length(op);
  if (step) op.require_at_most(1, *step, "frame_step is {}", *step);
  if (length) {
    constexpr std::string_view message = "a frame of {} does not fit a signal of {}";
    op.require_at_most(1, *length, message, *length, signal.dim(1));
    op.require_at_most(*length, signal.dim(1), message, *length, signal.dim(1));
  }
  const Dim frames = step && length ? floor_div(signal.dim(1) - *length, *step) + 1 : op.unknown_dim(signal.dim(1));
  const Dim bins = !length ? op.unknown_dim(signal.dim(1))
                           : (op.attributes().flag("onesided") ? floor_div(*length, 2) + 1 : *length);
  op.set_output(0, Dims{signal.dim(0), frames, bins, 2});
}

void transform_frames(Launch& launch) {
  const TensorView input = launch.input(0);
  const TensorView output = launch.output(0);
  const auto step = element_as<int64_t>(launch.input(1));
  const std::vector<double> window =
      launch.input(2) ? read_as<double>(launch.input(2))
                      : std::vector<double>(launch.input(3) ? element_as<int64_t>(launch.input(3)) : input.dim(1), 1);
  const std::vector<Complex> signals = read_complex(input, input.rank() == 3 ? input.dim(2) : 1);
  std::vector<Complex> frame(window.size());
  std::vector<Complex> results;
  FourierTransform transform(launch, std::ssize(window), false);
  for (int64_t row = 0; row < output.size(0, 2); ++row) {
    const Complex* first = signals.data() + row / output.dim(1) * input.dim(1) + row % output.dim(1) * step;
    for (size_t index = 0; index < frame.size(); ++index) frame[index] = first[index] * window[index];
    const std::span<const Complex> bins = transform(frame).first(output.dim(2));
    results.insert(results.end(), bins.begin(), bins.end());
  }
  write_complex(results, output);
}

}  // namespace

void add_spectra(Registry& registry) {
  registry.add_operator({
      .name = "DFT",
      .inputs = {required("input", dtypes::floats, 'T'), optional("dft_length", dtypes::indices).value_dependent(),
                 optional("axis", DType::int64).value_dependent()},
      .outputs = {required("output", dtypes::floats, 'T')},
      .attributes = {{"inverse", 0}, {"onesided", 0}},
      .infer = infer_dft,
      .reference = transform_signals,
  });
  registry.add_operator({
      .name = "STFT",
      .inputs = {required("signal", dtypes::floats, 'T'), required("frame_step", dtypes::indices).value_dependent(),
                 optional("window", dtypes::floats, 'T'), optional("frame_length", dtypes::indices).value_dependent()},
      .outputs = {required("output", dtypes::floats, 'T')},
      .attributes = {{"onesided", 1}},
      .infer = infer_stft,
      .reference = transform_frames,
  });
}

}  // namespace treadle
