// The observer that stands for several.
#include "treadle/observer.h"

namespace treadle {
namespace {

class Group : public Observer {
 public:
  explicit Group(std::vector<Observer*> members) : members_(std::move(members)) { std::erase(members_, nullptr); }

  void started(const RunView& run) override {
    for (Observer* member : members_) member->started(run);
  }
  void before(const StepEvent& step) override {
    for (Observer* member : members_) member->before(step);
  }
  void after(const StepEvent& step) override {
    for (Observer* member : members_) member->after(step);
  }
  void inferred(const Operands& operands) override {
    for (Observer* member : members_) member->inferred(operands);
  }
  void traced(const Node& node, std::string_view line) override {
    for (Observer* member : members_) member->traced(node, line);
  }
  void failed(const StepEvent& step, const std::exception& error) override {
    for (Observer* member : members_) member->failed(step, error);
  }

 private:
  std::vector<Observer*> members_;
};

}  // namespace

std::unique_ptr<Observer> make_group(std::vector<Observer*> observers) {
  return std::make_unique<Group>(std::move(observers));
}

}  // namespace treadle
