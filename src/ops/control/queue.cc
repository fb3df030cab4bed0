// Enqueue and Dequeue, through which a run exchanges tensors with its caller.
#include "treadle/queue.h"

#include "ops/control/control.h"

namespace treadle {
namespace {

size_t item_size(const Attributes& attributes) { return attributes.integers("dtypes").size(); }

// "ranks" has one entry for each tensor of an item, and "dims" all their dimensions in a row, -1 for a free one.
void infer_dequeue(Inference& op) {
  const size_t count = item_size(op.attributes());
  const bool has_status = op.attributes().flag("with_status");
  op.require(op.output_count() == count + (has_status ? 1 : 0), "it must have one output for each of its dtypes{}",
             has_status ? ", and one for the status" : "");
  op.set_output(count, Dims());
  if (!op.attributes().has("ranks")) return;
  const Integers& ranks = op.attributes().integers("ranks");
  std::span<const int64_t> dims = op.attributes().integers("dims");
  op.require(ranks.size() == count, "it must have one rank for each of its dtypes");
  for (size_t index = 0; index < count; ++index) {
    op.require(ranks[index] >= 0 && ranks[index] <= dims.size(), "its dims do not fit its ranks");
    Dims shape;
    for (const int64_t size : dims.first(ranks[index])) shape.push_back(size >= 0 ? Dim(size) : op.data_dim());
    dims = dims.subspan(ranks[index]);
    op.set_output(index, shape);
  }
}

void dequeue(Launch& op) {
  const size_t count = item_size(op.attributes());
  const std::optional<std::vector<Tensor>> item = op.queue(0).pop([&] { op.check_cancelled(); });
  const std::string& name = op.attributes().text("queue_name");
  if (op.attributes().flag("with_status")) {
    *op.output(count).as<bool>() = item.has_value();
  } else if (!item) {
    fail<KernelError>("the queue {} is closed and empty", quote(name));
  }
  if (item && item->size() != count)
    fail<KernelError>("the item in queue {} has {} tensors, not {}", quote(name), item->size(), count);
  for (size_t index = 0; index < count; ++index) {
    const Tensor source = item ? (*item)[index] : Tensor(op.output(index).dtype, op.output(index).shape);
    if (source.dtype() != op.output(index).dtype) {
      fail<KernelError>("tensor {} of the item in queue {} is {}, not {}", index, quote(name), name_of(source.dtype()),
                        name_of(op.output(index).dtype));
    }
    const TensorView target = op.resize_output(index, source.shape());
    convert_elements(source.dtype(), source.data(), target.dtype, target.data, target.size());
    if (target.dtype != DType::string) continue;
    for (std::string_view& text : std::span(target.as<std::string_view>(), target.size())) text = op.keep_string(text);
  }
}

void enqueue(Launch& op) {
  std::vector<Tensor> item;
  item.reserve(op.input_count());
  for (size_t index = 0; index < op.input_count(); ++index) item.push_back(op.input(index).borrow());
  if (!op.queue(0).push(item, [&] { op.check_cancelled(); })) {
    fail<KernelError>("the queue {} is closed", quote(op.attributes().text("queue_name")));
  }
}

}  // namespace

void add_queue_operators(Registry& registry) {
  registry.add_operator({
      .name = "Enqueue",
      .inputs = {variadic("item")},
      .attributes = {required_attribute("queue_name", AttributeKind::text), {"queue_depth", 0}},
      .infer = [](Inference&) {},
      .reference = enqueue,
      .accepts_unknown_rank = true,
      .has_effects = true,
  });
  // A closed, empty queue is an error unless `with_status` adds a last output, which is then false beside zeros.
  registry.add_operator({
      .name = "Dequeue",
      .outputs = {variadic("item")},
      .attributes = {required_attribute("queue_name", AttributeKind::text),
                     {"queue_depth", 0},
                     required_attribute("dtypes", AttributeKind::integers),
                     optional_attribute("ranks", AttributeKind::integers),
                     optional_attribute("dims", AttributeKind::integers),
                     {"with_status", 0}},
      .output_dtype =
          [](Inference& op, size_t output) {
            return output < item_size(op.attributes()) ? listed_dtype(op, output) : DType::boolean;
          },
      .infer = infer_dequeue,
      .reference = dequeue,
      .shape_class = ShapeClass::unbounded,
      .has_effects = true,
  });
}

}  // namespace treadle
