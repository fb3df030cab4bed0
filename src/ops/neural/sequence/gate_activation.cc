#include "ops/neural/sequence/gate_activation.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "base/fail.h"

namespace treadle {
namespace {

struct NamedActivation {
  std::string_view name;
  // How many of alpha and beta it takes from the node's lists.
  int parameter_count;
  GateActivation with_defaults;
};

constexpr std::array<NamedActivation, 11> named_activations{{
    {"Sigmoid", 0, {[](double x, double, double) { return 1 / (1 + std::exp(-x)); }, 0, 0}},
    {"Tanh", 0, {[](double x, double, double) { return std::tanh(x); }, 0, 0}},
    {"Relu", 0, {[](double x, double, double) { return std::max(x, 0.0); }, 0, 0}},
    {"Affine", 2, {[](double x, double a, double b) { return a * x + b; }, 1, 0}},
    {"LeakyRelu", 1, {[](double x, double a, double) { return x < 0 ? a * x : x; }, 0.01, 0}},
    {"ThresholdedRelu", 1, {[](double x, double a, double) { return x > a ? x : 0; }, 1, 0}},
    {"ScaledTanh", 2, {[](double x, double a, double b) { return a * std::tanh(b * x); }, 1, 1}},
    {"HardSigmoid", 2, {[](double x, double a, double b) { return std::clamp(a * x + b, 0.0, 1.0); }, 0.2, 0.5}},
    {"Elu", 1, {[](double x, double a, double) { return x < 0 ? a * std::expm1(x) : x; }, 1, 0}},
    {"Softsign", 0, {[](double x, double, double) { return x / (1 + std::abs(x)); }, 0, 0}},
    {"Softplus",
     0,
     {[](double x, double, double) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }, 0, 0}},
}};

// Exporters differ in how they capitalise the names.
const NamedActivation& activation_named(std::string_view name) {
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  for (const NamedActivation& known : named_activations) {
    if (std::equal(name.begin(), name.end(), known.name.begin(), known.name.end(), same_letter)) return known;
  }
  fail<ModelError>("there is no activation function {}", quote(name));
}

}  // namespace

std::vector<GateActivation> gate_activations(const Attributes& attributes, std::span<const std::string_view> defaults,
                                             int64_t directions) {
  const Texts& names = attributes.texts("activations");
  const Reals& alphas = attributes.reals("activation_alpha");
  const Reals& betas = attributes.reals("activation_beta");
  const size_t count = defaults.size() * directions;
  if (!names.empty() && names.size() < count) {
    fail<ModelError>("activations lists {} functions, but {} are needed", names.size(), count);
  }
  std::vector<GateActivation> activations;
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  for (size_t index = 0; index < count; ++index) {
    const NamedActivation& named = activation_named(names.empty() ? defaults[index % defaults.size()] : names[index]);
    GateActivation& activation = activations.emplace_back(named.with_defaults);
    if (named.parameter_count >= 1 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (named.parameter_count >= 2 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

}  // namespace treadle
