// `Model`, once it is loaded.
#include "api/implementation.h"
#include "base/fail.h"
#include "diagnostics/pictures/graph_picture.h"
#include "diagnostics/report.h"
#include "model_file/model_file.h"
#include "plan/memory_bound.h"
#include "treadle/pictures.h"

namespace treadle {
namespace {

// Lends out an idle session, or a new one, and takes it back however the call ends.
class SessionLoan {
 public:
  SessionLoan(const Model& model, Model::Implementation& owner) : idle_(owner.idle_sessions), session_(idle_.take()) {
    if (!owner.state.empty())
      fail<InputError>("the model has state, which one run hands to the next; run it on a Session");
    if (session_ == nullptr) session_ = std::make_unique<Session>(model);
  }
  SessionLoan(const SessionLoan&) = delete;
  SessionLoan& operator=(const SessionLoan&) = delete;
  ~SessionLoan() { idle_.give_back(std::move(session_)); }

  Session* operator->() { return session_.get(); }

 private:
  IdleSessions& idle_;
  std::unique_ptr<Session> session_;
};

}  // namespace

Model::Model(std::shared_ptr<Implementation> implementation) : implementation_(std::move(implementation)) {}

const std::vector<ValueInfo>& Model::inputs() const { return implementation_->inputs; }
const std::vector<ValueInfo>& Model::outputs() const { return implementation_->outputs; }
const std::vector<ValueInfo>& Model::state() const { return implementation_->state; }
const std::map<std::string, std::string>& Model::metadata() const { return implementation_->plan->model.metadata; }
const std::string& Model::padding_mask() const { return implementation_->plan->model.padding_mask; }
const std::vector<std::string>& Model::warnings() const { return implementation_->warnings; }
std::span<const std::byte> Model::bytes() const { return implementation_->file->whole().bytes; }
void Model::save(const std::filesystem::path& path) const { save_model_file(path, bytes()); }

std::optional<size_t> Model::input_updated_by(size_t output) const {
  if (output >= outputs().size()) fail<InputError>("the model has {} outputs, so none at {}", outputs().size(), output);
  const Index input = implementation_->plan->updated_inputs[output];
  return input != none ? std::optional<size_t>(input) : std::nullopt;
}

ModelReport Model::report() const {
  ModelReport report = report_on(*implementation_->plan);
  report.passes = implementation_->passes;
  report.declined = implementation_->declined;
  return report;
}

void draw_graph(const Model& model, const std::filesystem::path& path) {
  draw_plan(*model.implementation_->plan, path);
}

std::optional<size_t> Model::memory_bound(int threads) const {
  threads = resolve_threads(threads);
  const MemoryBound bound = treadle::memory_bound(*implementation_->plan_for(threads), threads);
  return bound.unbounded_reason.empty() ? std::optional(bound.total) : std::nullopt;
}

Tensors Model::run(const Tensors& inputs, const RunOptions& options) const {
  return SessionLoan(*this, *implementation_)->run(inputs, options);
}

void Model::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options) const {
  SessionLoan(*this, *implementation_)->run(inputs, outputs, options);
}

void Model::trim() const { implementation_->idle_sessions.clear(); }

}  // namespace treadle
