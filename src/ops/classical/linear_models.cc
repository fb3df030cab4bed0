// Linear regression and classification.
#include "ops/classical/samples.h"
#include "ops/classical/scores.h"
#include "ops/collection/key_list.h"
#include "ops/definition.h"
#include "ops/math/line_sums.h"
#include "ops/work_meter.h"

namespace treadle {
namespace {

// Checks that there is a row of coefficients and an intercept for each score, and returns the number of samples.
Dim check_linear_model(Inference& op, int64_t scores) {
  const auto [samples, features] = sample_shape(op);
  const int64_t coefficients = std::ssize(op.attributes().reals("coefficients"));
  const int64_t intercepts = std::ssize(op.attributes().reals("intercepts"));
  op.require(scores > 0 && coefficients % scores == 0 && (intercepts == 0 || intercepts == scores),
             "{} coefficients and {} intercepts do not make {} scores", coefficients, intercepts, scores);
  op.require_equal(features, coefficients / scores, "has coefficients for {} features, but its input has {}",
                   coefficients / scores, features);
  score_transform(op.attributes());
  return samples;
}

// Calls `use(sample, scores)` with the raw scores of each sample.
template <class Use>
void score_linearly(const Launch& launch, int64_t count, const Use& use) {
  const int64_t features = launch.input(0).dim(-1);
  const Reals& coefficients = launch.attributes().reals("coefficients");
  const Reals& intercepts = launch.attributes().reals("intercepts");
  Scratch scratch(launch);
  const std::span<float> row = scratch.take<float>(features);
  const std::span<double> scores = scratch.take<double>(count);
  WorkMeter meter(launch);
  const TensorView x = launch.input(0);
  for (int64_t sample = 0, samples = sample_count(x); sample < samples; ++sample) {
    meter.add(std::ssize(coefficients));
    if (x.dtype != DType::float32) Elements<float>(x).read(sample * features, row);
    const float* values = x.dtype == DType::float32 ? x.as<float>() + sample * features : row.data();
    for (int64_t index = 0; index < count; ++index) {
      const double intercept = intercepts.empty() ? 0 : intercepts[index];
      scores[index] = intercept + dot_product(values, coefficients.data() + index * features, features);
    }
    use(sample, scores);
  }
}

// The scores are the last output.
Dim linear_model_scratch(const Inference& op) {
  return scratch_for<float>(op.input(0).dim(-1)) + scratch_for<double>(op.output(op.output_count() - 1).dim(1));
}

void regress_linearly(Launch& launch) {
  const ScoreTransform transform = score_transform(launch.attributes());
  const TensorView y = launch.output(0);
  score_linearly(launch, y.dim(1),
                 [&](int64_t sample, std::span<double> scores) { write_scores(scores, transform, y, sample); });
}

// Two classes may share one score, which is that of the second.
bool shares_one_score(const Attributes& attributes) {
  return class_labels(attributes).size() == 2 && attributes.reals("intercepts").size() == 1;
}

void classify_linearly(Launch& launch) {
  const ScoreTransform transform = score_transform(launch.attributes());
  const Tensor labels = class_labels(launch.attributes());
  const bool is_shared = shares_one_score(launch.attributes());
  const TensorView classes = labels;
  const TensorView chosen = launch.output(0);
  const TensorView y = launch.output(1);
  score_linearly(launch, is_shared ? 1 : labels.size(), [&](int64_t sample, std::span<double> scores) {
    if (is_shared) {
      copy_element(classes, scores[0] > 0 ? 1 : 0, chosen, sample);
      return write_shared_score(scores[0], transform, y, sample);
    }
    copy_element(classes, best_class(scores), chosen, sample);
    write_scores(scores, transform, y, sample);
  });
}

}  // namespace

void add_linear_models(Registry& registry) {
  registry.add_operator({
      .name = "ai.onnx.ml.LinearRegressor",
      .inputs = {required("x", feature_dtypes)},
      .outputs = {required("y", DType::float32)},
      .attributes = {required_attribute("coefficients", AttributeKind::reals),
                     optional_attribute("intercepts", AttributeKind::reals),
                     {"post_transform", "NONE"},
                     {"targets", 1}},
      .infer =
          [](Inference& op) {
            const int64_t targets = op.attributes().integer("targets");
            op.set_output(0, Dims{check_linear_model(op, targets), targets});
          },
      .reference = regress_linearly,
      .scratch = linear_model_scratch,
  });
  registry.add_operator({
      .name = "ai.onnx.ml.LinearClassifier",
      .inputs = {required("x", feature_dtypes)},
      .outputs = {required("labels", DType::string | DType::int64), required("scores", DType::float32)},
      .attributes = {required_attribute("coefficients", AttributeKind::reals),
                     optional_attribute("intercepts", AttributeKind::reals),
                     optional_attribute("classlabels_ints", AttributeKind::integers),
                     optional_attribute("classlabels_strings", AttributeKind::texts),
                     {"multi_class", false},
                     {"post_transform", "NONE"}},
      .output_dtype = label_dtype,
      .infer =
          [](Inference& op) {
            const int64_t classes = class_labels(op.attributes()).size();
            const Dim samples = check_linear_model(op, shares_one_score(op.attributes()) ? 1 : classes);
            op.set_output(0, Dims{samples});
            op.set_output(1, Dims{samples, classes});
          },
      .reference = classify_linearly,
      .scratch = linear_model_scratch,
  });
}

}  // namespace treadle
