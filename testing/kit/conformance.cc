#include "treadle/testing/conformance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "conformance_cases.h"
#include "treadle/extend/engine.h"
#include "treadle/graph_builder.h"
#include "treadle/treadle.h"

namespace treadle::testing {
namespace {

struct Sizes {
  int64_t m;
  int64_t n;
};

// A size comes twice in a row, and again after others, so that anything kept from an earlier run shows.
constexpr std::array<Sizes, 7> case_sizes{{{3, 5}, {3, 5}, {3, 5}, {1, 1}, {0, 2}, {7, 67}, {3, 5}}};

class CaseRunner {
 public:
  CaseRunner(const ConformanceCase& test, const Registry& registry, const ConformanceOptions& options)
      : test_(test), options_(options), random_(options.seed), builder_(registry) {
    builder_.origins = {{test.name, "conformance case"}};
    Values inputs;
    for (const CaseInput& input : test.inputs) {
      inputs.push_back(input.is_constant
                           ? builder_.constant(draw(input, {}))
                           : builder_.input({"x" + std::to_string(inputs.size()), dtype_for(input), input.shape}));
    }
    size_t count = 0;
    for (Value* output : test.build(builder_, inputs)) builder_.output("y" + std::to_string(count++), output);
  }

  const GraphBuilder& builder() const { return builder_; }

  void compare(const Model& model, const Model& reference) {
    Session session(model);
    for (const Sizes sizes : case_sizes) {
      Tensors inputs;
      for (size_t index = 0; index < test_.inputs.size(); ++index) {
        if (!test_.inputs[index].is_constant) inputs["x" + std::to_string(index)] = draw(test_.inputs[index], sizes);
      }
      const Tensors results = session.run(inputs);
      for (const auto& [name, expected] : reference.run(inputs)) {
        require_close(results.at(name), expected,
                      "at m = " + std::to_string(sizes.m) + " and n = " + std::to_string(sizes.n) + ", " + name);
      }
    }
  }

 private:
  DType dtype_for(const CaseInput& input) const {
    return input.dtype == DType::undefined ? options_.dtype : input.dtype;
  }

  Tensor draw(const CaseInput& input, Sizes sizes) {
    Shape shape;
    for (const Dimension& dimension : input.shape)
      shape.push_back(dimension.size >= 0 ? dimension.size : dimension.name == "m" ? sizes.m : sizes.n);
    std::vector<double> values(element_count(shape));
    for (double& value : values) {
      value = std::uniform_real_distribution(input.low, input.high)(random_);
      if (input.dtype != DType::undefined) value = std::round(value);
    }
    Tensor tensor(dtype_for(input), shape);
    write_from(values, tensor);
    return tensor;
  }

  void require_close(const Tensor& actual, const Tensor& expected, const std::string& place) const {
    if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
      throw KernelError(place + " is " + std::string(name_of(actual.dtype())) + to_string(actual.shape()) + ", not " +
                        std::string(name_of(expected.dtype())) + to_string(expected.shape()));
    }
    const std::vector<double> got = read_as<double>(actual);
    const std::vector<double> wanted = read_as<double>(expected);
    double scale = 1;
    for (const double value : wanted) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
    const double allowed = dtypes::floats.contains(expected.dtype()) ? options_.tolerance * scale : 0;
    for (size_t index = 0; index < got.size(); ++index) {
      if (got[index] == wanted[index] || std::abs(got[index] - wanted[index]) <= allowed ||
          (std::isnan(got[index]) && std::isnan(wanted[index])))
        continue;
      throw KernelError(place + " has " + std::to_string(got[index]) + " at element " + std::to_string(index) +
                        ", not " + std::to_string(wanted[index]));
    }
  }

  const ConformanceCase& test_;
  const ConformanceOptions& options_;
  std::mt19937_64 random_;
  GraphBuilder builder_;
};

bool runs_any(const std::vector<NodeReport>& nodes, const std::string& engine) {
  return std::any_of(nodes.begin(), nodes.end(), [&](const NodeReport& node) {
    return node.engine == engine || std::any_of(node.subgraphs.begin(), node.subgraphs.end(),
                                                [&](const auto& part) { return runs_any(part, engine); });
  });
}

// Says false if the engine takes none of the case's nodes.
bool run_case(const ConformanceCase& test, const Registry& registry, const std::string& engine,
              const ConformanceOptions& options) {
  CaseRunner runner(test, registry, options);
  const Model compiled = compile(runner.builder(), {.engines = {engine, "reference"}, .registry = registry});
  if (!runs_any(compiled.report().nodes, engine)) return false;
  runner.compare(load(compiled.bytes(), {.registry = registry}),
                 compile(runner.builder(), {.engines = {"reference"}, .optimize = false, .registry = registry}));
  return true;
}

bool check_life_cycle(const Registry& registry, const std::string& name) {
  const std::shared_ptr<Engine> engine = registry.start_engine(name);
  engine->initialize();
  for (const StoreEntry& entry : engine->store()) {
    if (registry.find_operator(entry.op) == nullptr)
      throw ModelError("its store lists " + entry.op + ", which is no operator of the registry");
  }
  const GraphBuilder empty(registry);
  engine->optimize(empty.graph());
  if (!empty.graph().nodes().empty()) throw ModelError("its optimiser adds nodes to an empty partition");
  return true;
}

}  // namespace

ConformanceReport check_conformance(const Registry& registry, const std::string& engine,
                                    const ConformanceOptions& options) {
  ConformanceReport report;
  const auto attempt = [&](const std::string& name, const std::function<bool()>& check) {
    try {
      (check() ? report.passed : report.refused).push_back(name);
    } catch (const std::exception& error) {
      report.failures.push_back(name + ": " + error.what());
    }
  };
  attempt("life cycle", [&] { return check_life_cycle(registry, engine); });
  if (!report.failures.empty()) return report;
  for (const ConformanceCase& test : conformance_cases())
    attempt(test.name, [&] { return run_case(test, registry, engine, options); });
  return report;
}

}  // namespace treadle::testing
