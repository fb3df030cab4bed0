#include "ops/collection/container_operands.h"

#include <algorithm>

namespace treadle {

DType sequence_dtype(Inference& op, size_t input) {
  op.require(op.input(input).kind == ValueKind::sequence, "input {} must be a sequence", input);
  return op.input(input).item_dtype;
}

void report_container(Launch& launch, std::span<const TensorView> items) {
  write_container(items, launch.resize_output(0, Shape{container_size(items)}).data);
}

void report_copy(Launch& launch, const TensorView& tensor) {
  const TensorView output = launch.resize_output(0, tensor.shape);
  if (output.dtype != tensor.dtype) {
    fail<KernelError>("a container of {} holds {}", name_of(output.dtype), name_of(tensor.dtype));
  }
  std::copy_n(tensor.as<std::byte>(), tensor.bytes(), output.as<std::byte>());
}

}  // namespace treadle
