#include "onnx/scope.h"

#include "base/fail.h"

namespace treadle::onnx {

std::string Scope::place() const {
  if (outer_ == nullptr) return {};
  return fmt::format(", in {} {}{}", owner_->type, quote(call_.prefix + std::string(owner_->label())), outer_->place());
}

void Scope::add(std::string_view name, Entry entry) {
  if (!name.empty() && !values_.emplace(name, entry).second) {
    fail<ModelError>("the name {} is given to two values of one graph", quote(name));
  }
}

void Scope::define(std::string_view name, Value* value) {
  add(name, {value, true});
  if (value != nullptr && value->name.empty() && !name.empty()) value->name.append(call_.prefix).append(name);
}

void Scope::define_unavailable(std::string_view name) { add(name, {nullptr, false}); }

Value* Scope::find(std::string_view name) const {
  if (name.empty()) return nullptr;
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto found = scope->values_.find(name);
    if (found == scope->values_.end()) continue;
    if (!found->second.is_available) {
      fail<ModelError>("the value {} is read, but it is an output that its node does not compute", quote(name));
    }
    return found->second.value;
  }
  fail<ModelError>("the value {} is read, but no node, input or initialiser provides it", quote(name));
}

ScopedAttribute Scope::resolve(const AttributeMessage& attribute) const {
  if (attribute.reference.empty()) return {&attribute, this};
  const auto found = call_.attributes.find(attribute.reference);
  return found != call_.attributes.end() ? found->second : ScopedAttribute{nullptr, nullptr};
}

}  // namespace treadle::onnx
