// The elementary functions of one real number.
#include <cmath>

#include "ops/definition.h"
#include "ops/math/elementwise/formula.h"

namespace treadle {
namespace {

struct ElementaryFunction {
  const char* name;
  double (*apply)(double);
};

constexpr ElementaryFunction elementary_functions[] = {
    {"Acos", [](double x) { return std::acos(x); }},       {"Acosh", [](double x) { return std::acosh(x); }},
    {"Asin", [](double x) { return std::asin(x); }},       {"Asinh", [](double x) { return std::asinh(x); }},
    {"Atan", [](double x) { return std::atan(x); }},       {"Atanh", [](double x) { return std::atanh(x); }},
    {"Ceil", [](double x) { return std::ceil(x); }},       {"Cos", [](double x) { return std::cos(x); }},
    {"Cosh", [](double x) { return std::cosh(x); }},       {"Erf", [](double x) { return std::erf(x); }},
    {"Exp", [](double x) { return std::exp(x); }},         {"Expm1", [](double x) { return std::expm1(x); }},
    {"Floor", [](double x) { return std::floor(x); }},     {"Log", [](double x) { return std::log(x); }},
    {"Log1p", [](double x) { return std::log1p(x); }},     {"Reciprocal", [](double x) { return 1 / x; }},
    {"Round", [](double x) { return std::nearbyint(x); }}, {"Sin", [](double x) { return std::sin(x); }},
    {"Sinh", [](double x) { return std::sinh(x); }},       {"Sqrt", [](double x) { return std::sqrt(x); }},
    {"Tan", [](double x) { return std::tan(x); }},         {"Tanh", [](double x) { return std::tanh(x); }},
};

}  // namespace

void add_elementary_functions(Registry& registry) {
  for (const ElementaryFunction& function : elementary_functions) {
    OpDefinition definition = unary_signature(function.name, dtypes::floats);
    definition.reference = [apply = function.apply](Launch& launch) { map_reals(launch, apply); };
    registry.add_operator(std::move(definition));
  }
}

}  // namespace treadle
