// Operators that a test invents in a few lines, and runs through the real compiler, planner and executor.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "treadle/extend/kernel.h"
#include "treadle/model.h"
#include "treadle/testing/fake_device.h"

namespace treadle::testing {

struct MagicOutput {
  DType dtype;
  // The kernel sets this. It starts as that of a scalar in each call.
  Shape shape;
  // Zero-filled at load, and not cleared between runs.
  std::span<std::byte> buffer;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(buffer.data());
  }
};

// A magic kernel stands for device code, so it can read and write all this data wherever that lives.
struct MagicCall {
  const std::string& type;
  Stream& stream;
  FakeDevice& allocator;
  std::vector<TensorView> inputs;
  std::vector<MagicOutput> outputs;
};

// A node of this type may have any number of inputs and outputs. `Residence::engine` is the fake device.
class MagicOperator {
 public:
  using Function = std::function<void(MagicCall&)>;

  explicit MagicOperator(std::string type);

  MagicOperator& kernel(Function function);
  // Anywhere by default.
  MagicOperator& inputs_on(Residence residence);
  // The fake device by default.
  MagicOperator& outputs_on(Residence residence);
  // 128 by default.
  MagicOperator& capacity(size_t output, size_t bytes);
  // By default that of the first input, or float32.
  MagicOperator& dtype(size_t output, DType dtype);

 private:
  friend class Scope;
  friend class MagicKernel;

  std::string type_;
  Function function_;
  Residence inputs_ = Residence::anywhere;
  Residence outputs_ = Residence::engine;
  std::map<size_t, size_t> capacities_;
  std::map<size_t, DType> dtypes_;
};

// A registry of a test's own, with a fake device, its engine "fake", and the magic operators installed so far.
class Scope {
 public:
  explicit Scope(const FakeDeviceOptions& device = {});
  // An inner scope, which starts with the outer one's device and operators and never changes that one.
  Scope(const Scope& outer);
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  // Hides any older operator of its type. Once this scope has ended, running its kernel is an error.
  Scope& install(const MagicOperator& magic);

  const Registry& registry() const { return registry_; }
  const std::shared_ptr<FakeDevice>& device() const { return device_; }
  // Magic nodes run their kernels, and the others run on `engines`.
  CompileOptions options(std::vector<std::string> engines = {"cpu", "reference"}) const;

 private:
  std::shared_ptr<FakeDevice> device_;
  Registry registry_;
  std::vector<std::shared_ptr<const MagicOperator>> own_;
  std::map<std::string, std::weak_ptr<const MagicOperator>> visible_;
};

}  // namespace treadle::testing
