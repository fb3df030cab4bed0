// `Session`: an executor, and the names of its inputs and outputs.
#include <algorithm>
#include <numeric>

#include "api/implementation.h"
#include "base/fail.h"
#include "base/platform/float_mode.h"
#include "diagnostics/dumps/exception_dump.h"
#include "runtime/executor.h"

namespace treadle {
namespace {

constexpr int max_session_threads = 256;

size_t position_of_input(const ModelGraph& model, const std::string& name) {
  const auto found = std::find_if(model.inputs.begin(), model.inputs.end(),
                                  [&](const ModelInput& input) { return input.info.name == name; });
  const size_t position = found - model.inputs.begin();
  if (position < model.fed_count()) return position;
  if (found != model.inputs.end()) {
    throw InputError(
        fmt::format("input {}:\n  it is state, which the session feeds by itself; to change it, use set_state",
                    quote(name)),
        "", name);
  }
  Texts names;
  for (const ModelInput& input : std::span(model.inputs).first(model.fed_count())) names.push_back(input.info.name);
  const bool is_frozen = std::count(model.frozen_inputs.begin(), model.frozen_inputs.end(), name) > 0;
  throw InputError(
      ErrorCode::unknown_name,
      fmt::format("input {}:\n  {}", quote(name),
                  is_frozen
                      ? "it is an initialiser, and became a constant; to feed it, name it in `feedable` when compiling"
                      : "the model has no such input; its inputs are: " + quote_all(names)),
      "", name);
}

size_t position_of_output(const ModelGraph& model, const std::string& name) {
  const auto found = std::find_if(model.outputs.begin(), model.outputs.end(),
                                  [&](const ValueInfo& output) { return output.name == name; });
  const size_t position = found - model.outputs.begin();
  if (position < model.returned_count()) return position;
  if (found != model.outputs.end())
    fail<InputError>("output {}:\n  it goes into the session's state; to read it, use get_state", quote(name));
  Texts names;
  for (const ValueInfo& output : std::span(model.outputs).first(model.returned_count())) names.push_back(output.name);
  fail<InputError>(ErrorCode::unknown_name, "output {}:\n  the model has no such output; its outputs are: {}",
                   quote(name), quote_all(names));
}

}  // namespace

int resolve_threads(int threads) {
  if (threads < 0 || threads > max_session_threads) {
    fail<InputError>("threads must be from 1 to {}, or 0 for all that the process may use, not {}", max_session_threads,
                     threads);
  }
  return threads > 0 ? threads : Threads::available();
}

struct Session::Implementation : Executor {
  using Executor::Executor;

  // This is set only when exception dumps are on.
  std::optional<SessionOptions> dump_settings;
};

Session::Session(const Model& model, const SessionOptions& options) {
  const int threads = resolve_threads(options.threads);
  Model::Implementation& loaded = *model.implementation_;
  implementation_ = std::make_unique<Implementation>(
      options.exception_dump.empty() ? loaded.plan_for(threads) : plan_for_dumps(loaded), threads,
      options.memory_limit);
  if (!options.exception_dump.empty()) implementation_->dump_settings = options;
}

Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

Tensors Session::run(const Tensors& inputs, const RunOptions& options) {
  const ModelGraph& model = implementation_->plan().model;
  std::vector<Tensor> arguments(model.fed_count());
  for (const auto& [name, tensor] : inputs) arguments[position_of_input(model, name)] = tensor;
  std::vector<Tensor> results(model.returned_count());
  for (const auto& [name, tensor] : options.out) results[position_of_output(model, name)] = tensor;
  std::vector<size_t> wanted(options.outputs ? 0 : results.size());
  std::iota(wanted.begin(), wanted.end(), 0);
  for (const std::string& name : options.outputs.value_or(Texts())) wanted.push_back(position_of_output(model, name));
  RunOptions by_position = options;
  by_position.output_positions = wanted;
  // Nothing is allocated after the run, since a failure then would come with the state already changed.
  Tensors named;
  for (const size_t position : wanted) named.try_emplace(model.outputs[position].name);
  run(arguments, results, by_position);
  for (const size_t position : wanted) named.at(model.outputs[position].name) = results[position];
  return named;
}

void Session::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options) {
  const DefaultFloatMode float_mode;
  const auto run_with = [&](const RunOptions& complete) { implementation_->run(inputs, outputs, complete); };
  if (!implementation_->dump_settings) return run_with(options);
  run_with_exception_dump(*implementation_->dump_settings, options, run_with);
}

void Session::reset() { implementation_->with_state(&SessionState::reset); }

Tensors Session::get_state() const {
  Tensors tensors;
  implementation_->with_state([&](const SessionState& state) { tensors = state.get(); });
  return tensors;
}

void Session::set_state(const Tensors& state) {
  implementation_->with_state([&](SessionState& held) { held.set(state); });
}

void Session::rewind(int64_t count) {
  implementation_->with_state([count](SessionState& state) { state.rewind(count); });
}

void Session::reorder(std::span<const int64_t> rows) {
  implementation_->with_state([rows](SessionState& state) { state.reorder(rows); });
}

size_t Session::memory_used() const { return implementation_->memory().used(); }
void Session::trim() { implementation_->trim(); }
void Session::cancel() { implementation_->cancel(); }

MemoryReport Session::memory_report() const {
  const SessionMemory& memory = implementation_->memory();
  return {.arena = memory.arena_bytes(),
          .workspace = memory.workspace_bytes(),
          .live_peak = memory.live_peak(),
          .state = memory.state_bytes(),
          .outputs = memory.output_bytes(),
          .strings = memory.string_peak()};
}

std::shared_ptr<Queue> Session::queue(std::string_view name) const {
  Texts names;
  for (const Resource& queue : implementation_->plan().queues) {
    if (queue.name == name) return implementation_->queues()[names.size()];
    names.push_back(queue.name);
  }
  fail<InputError>(ErrorCode::unknown_name, "the model has no queue {}; its queues are: {}", quote(name),
                   quote_all(names));
}

}  // namespace treadle
