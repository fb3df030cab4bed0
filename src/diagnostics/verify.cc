#include "treadle/verify.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "diagnostics/compare.h"
#include "diagnostics/kernel_check.h"
#include "diagnostics/wording.h"
#include "treadle/dump.h"
#include "treadle/session.h"

namespace treadle {
namespace {

// Values past this are not kept for comparing.
constexpr size_t most_recorded_bytes = size_t{2} << 30;

// By what they are called in a message: the outputs, and the state that the run leaves.
Tensors run_once(const Model& model, const Tensors& inputs, const VerifyOptions& options,
                 Observer* observer = nullptr) {
  Session session(model, {.threads = options.threads});
  Tensors results;
  for (const auto& [name, tensor] : session.run(inputs, {.timeout = options.timeout, .observer = observer}))
    results["output " + quote(name)] = tensor;
  for (const auto& [name, tensor] : session.get_state()) results["state " + quote(name)] = tensor;
  return results;
}

double tolerance_for(const Model& model, const VerifyOptions& options) {
  if (options.tolerance && !(*options.tolerance >= 0 && std::isfinite(*options.tolerance))) {
    fail<InputError>("the tolerance must be a finite number from 0 up, not {}", *options.tolerance);
  }
  return options.tolerance ? *options.tolerance : default_tolerance(model);
}

// The error of a run or compilation that may be at fault itself; empty if there is none.
std::string failure_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

class Verifier {
 public:
  Verifier(const ModelSource& source, CompileOptions compile_options, const Tensors& inputs,
           const VerifyOptions& options)
      : source_(source), compile_options_(std::move(compile_options)), inputs_(inputs), options_(options) {
    // A model from the cache does not know its passes.
    compile_options_.cache = {};
  }

  Verification run() {
    const Model model = source_(compile_options_);
    CompileOptions plain = compile_options_;
    plain.engines = {"reference"};
    plain.optimize = false;
    plain.pins = {};
    plain.disabled_passes = {};
    const Model reference = source_(plain);
    result_.tolerance = std::max(tolerance_for(model, options_), tolerance_for(reference, options_));
    expected_ = run_once(reference, inputs_, options_);

    const Deviation worst = compare_outputs([&] { return model; });
    result_.largest_error = worst.error;
    result_.matches = worst.error <= result_.tolerance;
    if (result_.matches) {
      result_.explanation = fmt::format("the outputs match the reference's: the largest error is {:.2g}, within {:.2g}",
                                        worst.error, result_.tolerance);
      return result_;
    }
    result_.explanation = deviation_text(worst);
    name_first_difference(model, reference);
    if (!blame_kernel(model)) blame_pass(model.report().passes);
    return result_;
  }

 private:
  Deviation compare_outputs(const std::function<Model()>& make_model) const {
    Tensors outputs;
    const std::string failure = failure_of([&] { outputs = run_once(make_model(), inputs_, options_); });
    if (!failure.empty())
      return {std::numeric_limits<double>::infinity(),
              "the compiled model fails, and the reference does not: " + failure};
    Deviation worst;
    for (const auto& [name, expected] : expected_) {
      const Deviation deviation = deviation_of(outputs.at(name), expected);
      if (deviation.error > worst.error)
        worst = {deviation.error, fmt::format("{} differs: {}", name, deviation.detail)};
    }
    return worst;
  }

  // Keeping values would change what is compiled, so only those that optimisation left are compared.
  void name_first_difference(const Model& model, const Model& reference) {
    using Key = std::pair<std::string, std::vector<int64_t>>;
    struct Record {
      Tensor tensor;
      // Two subgraphs may use one name, and then it is not known which value is which.
      int sightings = 0;
    };
    std::map<Key, Record> records;
    size_t bytes = 0;
    const auto record = make_dump({"*"}, [&](const DumpedValue& value) {
      if ((bytes += value.tensor.bytes() + sizeof(Key) + sizeof(Record)) > most_recorded_bytes) return;
      Record& entry = records[{value.name, value.iterations()}];
      entry = {value.tensor, entry.sightings + 1};
    });
    failure_of([&] { run_once(model, inputs_, options_, record.get()); });

    struct Suspect {
      const Record* record;
      std::string value, node, text;
    };
    std::vector<Suspect> suspects;
    const auto compare = make_dump({"*"}, [&](const DumpedValue& value) {
      const auto found = records.find({value.name, value.iterations()});
      if (found == records.end() || ++found->second.sightings > 2) return;
      const Deviation deviation = deviation_of(found->second.tensor, value.tensor);
      if (deviation.error <= result_.tolerance) return;
      suspects.push_back({&found->second, value.name, value.node != nullptr ? value.node->name() : "",
                          fmt::format("\nthe first value that differs is {}{}{}\n  {}", quote(value.name),
                                      value.node != nullptr ? ", from " + value.node->describe() : "",
                                      scopes_text(value.scopes), deviation_text(deviation))});
    });
    run_once(reference, inputs_, options_, compare.get());
    const auto first =
        std::ranges::find_if(suspects, [](const Suspect& suspect) { return suspect.record->sightings == 2; });
    if (first == suspects.end()) return;
    result_.value = first->value;
    result_.node = first->node;
    result_.explanation += first->text;
  }

  // Kernels come first: switching off the pass that leads to a wrong kernel would also cure the model.
  bool blame_kernel(const Model& model) {
    KernelCheck check(result_.tolerance);
    failure_of([&] { run_once(model, inputs_, options_, &check); });
    const Verification& found = check.result();
    result_.kernels_checked = found.kernels_checked;
    if (found.matches) return false;
    if (result_.value.empty()) result_.node = found.node;
    result_.op = found.op;
    result_.engine = found.engine;
    result_.explanation += "\ncause: " + found.explanation;
    return true;
  }

  bool matches_without(std::span<const std::string> passes) const {
    CompileOptions options = compile_options_;
    options.disabled_passes.insert(options.disabled_passes.end(), passes.begin(), passes.end());
    return compare_outputs([&] { return source_(options); }).error <= result_.tolerance;
  }

  void blame_pass(const std::vector<std::string>& passes) {
    if (passes.empty() || !matches_without(passes)) {
      result_.explanation +=
          "\nno pass or single kernel is the cause: either rounding adds up, which a larger tolerance allows, or the "
          "model draws random numbers";
      return;
    }
    // The model matches with its first `good` passes, and differs with its first `bad`.
    size_t good = 0;
    for (size_t bad = passes.size(); bad - good > 1;) {
      const size_t middle = (good + bad) / 2;
      (matches_without(std::span(passes).subspan(middle)) ? good : bad) = middle;
    }
    result_.pass = passes[good];
    result_.explanation +=
        fmt::format("\ncause: the pass {}; the outputs match when it is switched off{}", quote(result_.pass),
                    matches_without(std::span(passes).subspan(good, 1)) ? "" : " with all that follow it");
  }

  const ModelSource& source_;
  CompileOptions compile_options_;
  const Tensors& inputs_;
  const VerifyOptions& options_;
  Tensors expected_;
  Verification result_;
};

}  // namespace

Verification verify(const ModelSource& source, const CompileOptions& compile_options, const Tensors& inputs,
                    const VerifyOptions& options) {
  return Verifier(source, compile_options, inputs, options).run();
}

Verification verify(const std::filesystem::path& onnx, const CompileOptions& compile_options, const Tensors& inputs,
                    const VerifyOptions& options) {
  return verify([&](const CompileOptions& variant) { return compile(onnx, variant); }, compile_options, inputs,
                options);
}

Verification verify(const Model& model, const Tensors& inputs, const VerifyOptions& options) {
  KernelCheck check(tolerance_for(model, options));
  try {
    run_once(model, inputs, options, &check);
  } catch (const Error&) {
    if (check.result().matches) throw;
  }
  Verification result = check.result();
  if (result.matches) {
    result.explanation =
        fmt::format("all {} calls of tuned kernels match their references: the largest error is {:.2g}, within {:.2g}",
                    result.kernels_checked, result.largest_error, result.tolerance);
  }
  return result;
}

}  // namespace treadle
