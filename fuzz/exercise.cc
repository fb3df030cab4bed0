#include "exercise.h"

#include <map>
#include <string_view>

#include "choices.h"

namespace treadle::fuzz {
namespace {

constexpr int64_t most_input_elements = 1 << 15;
constexpr size_t memory_limit = size_t{4} << 20;
constexpr int runs = 3;

Shape shape_for(const ValueInfo& info, std::map<std::string, int64_t>& named, Choices& choose) {
  Shape shape;
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>(choose.below(4)))) {
    const int64_t free = choose.among<int64_t>({0, 1, 1, 2, 2, 3, 3, 4, 5, 8, 17});
    shape.push_back(dimension.size >= 0 ? dimension.size : named.emplace(dimension.name, free).first->second);
  }
  return shape;
}

Tensor input_for(const ValueInfo& info, std::map<std::string, int64_t>& named, Choices& choose) {
  const Shape shape = shape_for(info, named, choose);
  if (element_count(shape) > most_input_elements) throw InputError("too large to fuzz");
  const Tensor tensor = choose.tensor(info.dtype, shape);
  if (info.kind == ValueKind::tensor) return tensor;
  const std::vector<Tensor> items(choose.below(3), tensor);
  if (info.kind == ValueKind::optional_sequence) return Tensor::container(std::vector{Tensor::container(items)});
  if (info.kind < ValueKind::map) return Tensor::container(items);
  return Tensor::container(
      std::vector{choose.tensor(choose.among({DType::int64, DType::string}), {3}), choose.tensor(info.dtype, {3})});
}

}  // namespace

void accepting_errors(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error&) {
  } catch (const std::bad_alloc&) {
  }
}

void exercise(const Model& model, uint32_t seed) {
  Choices choose(seed);
  model.report();
  Session session(model, {.threads = 1, .memory_limit = memory_limit});
  for (int run = 0; run < runs; ++run) {
    accepting_errors([&] {
      std::map<std::string, int64_t> named;
      std::vector<Tensor> inputs;
      for (const ValueInfo& info : model.inputs()) inputs.push_back(input_for(info, named, choose));
      std::vector<Tensor> outputs(model.outputs().size());
      session.run(inputs, outputs, {.timeout = run_timeout});
    });
  }
}

uint32_t seed_of(Bytes bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace treadle::fuzz
