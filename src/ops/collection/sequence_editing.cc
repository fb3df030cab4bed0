// Making, reading and changing sequences, a tensor at a time.
#include <cstring>

#include "ops/collection/container_operands.h"
#include "ops/definition.h"

namespace treadle {
namespace {

// Counted from the front. Only an insertion may be one past the last item.
int64_t read_position(const TensorView& position, int64_t count, bool is_insertion) {
  if (position.size() != 1) fail<KernelError>("the position must be one number, not {}", to_string(position.shape));
  const auto index = element_as<int64_t>(position);
  if (index < -count || index > (is_insertion ? count : count - 1)) {
    fail<KernelError>("position {} is outside a sequence of {} tensors", index, count);
  }
  return index < 0 ? index + count : index;
}

void add_sequence_makers(Registry& registry) {
  registry.add_operator({
      .name = "SequenceEmpty",
      .outputs = {required("sequence", DType::container)},
      .attributes = {{"dtype", DType::float32}},
      .infer =
          [](Inference& op) {
            const DType dtype = op.attributes().dtype("dtype");
            op.require(dtypes::tensors.contains(dtype), "a sequence cannot hold {}", dtype);
            op.set_container(0, ValueKind::sequence, dtype);
          },
      .reference = [](Launch& launch) { report_container(launch, {}); },
      .shape_class = ShapeClass::unbounded,
  });
  registry.add_operator({
      .name = "SequenceConstruct",
      .inputs = {variadic("tensors", dtypes::tensors, 'T')},
      .outputs = {required("sequence", DType::container)},
      .infer = [](Inference& op) { op.set_container(0, ValueKind::sequence, op.input(0).dtype); },
      .reference =
          [](Launch& launch) {
            std::vector<TensorView> items(launch.input_count());
            for (size_t index = 0; index < items.size(); ++index) items[index] = launch.input(index);
            report_container(launch, items);
          },
      .shape_class = ShapeClass::unbounded,
      .accepts_unknown_rank = true,
  });
}

void add_sequence_readers(Registry& registry) {
  registry.add_operator({
      .name = "SequenceLength",
      .inputs = {required("sequence", DType::container)},
      .outputs = {required("length", DType::int64)},
      .infer =
          [](Inference& op) {
            sequence_dtype(op, 0);
            op.set_output(0, Dims{});
          },
      .reference = [](Launch& launch) { *launch.output(0).as<int64_t>() = item_count(launch.input(0)); },
      .accepts_unknown_rank = true,
  });
  registry.add_operator({
      .name = "SequenceAt",
      .inputs = {required("sequence", DType::container), required("position", dtypes::indices)},
      .outputs = {required("tensor")},
      .output_dtype = [](Inference& op, size_t) { return sequence_dtype(op, 0); },
      // Even the rank depends on the data.
      .infer = [](Inference&) {},
      .reference =
          [](Launch& launch) {
            const TensorView sequence = launch.input(0);
            report_copy(launch, item_at(sequence, read_position(launch.input(1), item_count(sequence), false)));
          },
      .shape_class = ShapeClass::unbounded,
      .accepts_unknown_rank = true,
  });
  // What one iteration of ONNX's SequenceMap takes from an input: an item of a sequence, or the whole of a tensor.
  registry.add_operator({
      .name = "SequenceMapItem",
      .inputs = {required("input", dtypes::anything), required("position", dtypes::indices)},
      .outputs = {required("tensor")},
      .output_dtype =
          [](Inference& op, size_t) {
            return op.input(0).kind == ValueKind::tensor ? op.input(0).dtype : sequence_dtype(op, 0);
          },
      .infer =
          [](Inference& op) {
            if (op.input(0).kind == ValueKind::tensor) op.set_output(0, op.input(0));
          },
      .decompose = [](Builder& builder, const Node& node) -> Values {
        if (node.input(0)->type.kind == ValueKind::tensor) return {builder.add("Identity", {node.input(0)})};
        return {builder.add("SequenceAt", node.inputs())};
      },
      .shape_class = ShapeClass::unbounded,
      .accepts_unknown_rank = true,
  });
}

// Gives the first input as the output, with `erased` items at `position` replaced by `inserted`. The planner may have
// given both the same buffer, and the items before the position then stay where they are.
void splice_items(Launch& launch, int64_t position, int64_t erased, std::span<const TensorView> inserted) {
  const int64_t size = launch.input(0).size();
  const int64_t head = item_offset(launch.input(0), position);
  const int64_t tail = size - item_offset(launch.input(0), position + erased);
  const int64_t middle = container_size(inserted);
  auto* const target = launch.resize_output(0, Shape{head + middle + tail}).as<std::byte>();
  // Growing may have moved the input.
  const auto* const source = launch.input(0).as<std::byte>();
  if (source != target) std::copy_n(source, head, target);
  if (tail > 0) std::memmove(target + head + middle, source + size - tail, tail);
  write_items(inserted, target + head);
  link_items(target, head, head + middle + tail);
}

void insert_item(Launch& launch) {
  const int64_t count = item_count(launch.input(0));
  const TensorView item = launch.input(1);
  splice_items(launch, launch.input(2) ? read_position(launch.input(2), count, true) : count, 0, {&item, 1});
}

void erase_item(Launch& launch) {
  const int64_t count = item_count(launch.input(0));
  if (count == 0) fail<KernelError>("cannot erase from an empty sequence");
  splice_items(launch, launch.input(1) ? read_position(launch.input(1), count, false) : count - 1, 1, {});
}

void add_sequence_changers(Registry& registry) {
  registry.add_operator({
      .name = "SequenceInsert",
      .inputs = {required("sequence", DType::container), required("tensor"), optional("position", dtypes::indices)},
      .outputs = {required("result", DType::container)},
      .infer =
          [](Inference& op) {
            const DType dtype = sequence_dtype(op, 0);
            op.require(op.input(1).dtype == dtype, "cannot insert {} into a sequence of {}", op.input(1).dtype, dtype);
            op.set_container(0, ValueKind::sequence, dtype);
          },
      .reference = insert_item,
      .shape_class = ShapeClass::unbounded,
      .accepts_unknown_rank = true,
  });
  registry.add_operator({
      .name = "SequenceErase",
      .inputs = {required("sequence", DType::container), optional("position", dtypes::indices)},
      .outputs = {required("result", DType::container)},
      .infer = [](Inference& op) { op.set_container(0, ValueKind::sequence, sequence_dtype(op, 0)); },
      .reference = erase_item,
      .shape_class = ShapeClass::unbounded,
      .accepts_unknown_rank = true,
  });
}

}  // namespace

void add_sequence_editing(Registry& registry) {
  add_sequence_makers(registry);
  add_sequence_readers(registry);
  add_sequence_changers(registry);
}

}  // namespace treadle
