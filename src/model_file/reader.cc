// Reading a model file that may be damaged or made up.
#include <algorithm>
#include <cstring>
#include <set>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/hash.h"
#include "engine_interface/storage_size.h"
#include "graph/context.h"
#include "graph/structure.h"
#include "model_file/header.h"
#include "model_file/model_file.h"
#include "model_file/schema_generated.h"
#include "model_file/upgrade/format_1.h"

namespace treadle {
namespace {

// Takes lists and texts out of the structure, any of which may be absent. The writer stores each once, so together
// they are no longer than the structure. Without that check a small file could name one long list a million times.
class StructureReader {
 public:
  explicit StructureReader(size_t bytes) : unread_(bytes) {}

  std::string text_of(const flatbuffers::String* text) { return take(text, 1) > 0 ? text->str() : ""; }

  template <class List, class Read>
  auto read_each(const List* list, const Read& read) {
    std::vector<decltype(read(list->Get(0)))> items;
    const size_t count = take(list, sizeof(flatbuffers::uoffset_t));
    items.reserve(count);
    for (flatbuffers::uoffset_t index = 0; index < count; ++index) items.push_back(read(list->Get(index)));
    return items;
  }

  template <class List>
  auto items_of(const List* list) {
    return read_each(list, [](auto item) { return item; });
  }

  Texts texts_of(const flatbuffers::Vector<flatbuffers::Offset<stored::Text>>* list) {
    return read_each(list, [&](const stored::Text* item) { return text_of(item->text()); });
  }

  // The verifier checks a list's length and not its alignment, so wide numbers are copied out as bytes.
  Integers integers_of(const flatbuffers::Vector<int64_t>* list) {
    Integers numbers(take(list, sizeof(int64_t)));
    if (!numbers.empty()) std::memcpy(numbers.data(), list->Data(), numbers.size() * sizeof(int64_t));
    return numbers;
  }

  StorageFormat format_of(const flatbuffers::String* name) {
    return name != nullptr ? StorageFormat::named(text_of(name)) : StorageFormat();
  }

 private:
  size_t take(const auto* list, size_t item_bytes) {
    const size_t count = list != nullptr ? list->size() : 0;
    require_intact(count * item_bytes <= unread_, "parts of its structure overlap");
    unread_ -= count * item_bytes;
    return count;
  }

  size_t unread_;
};

class ModelReader : StructureReader {
 public:
  ModelReader(size_t structure_bytes, ModelBytes& file, std::span<const std::byte> weights, uint64_t version)
      : StructureReader(structure_bytes), version_(version), file_(file), weights_(weights) {}

  void read(const stored::Model& source, StoredModel& result) {
    result.engines = texts_of(source.engines());
    ModelGraph& model = result.model;
    read_graph(*source.graph(), *model.graph);
    model.inputs = read_each(source.inputs(), [&](const stored::Port* port) { return read_port(*port); });
    model.outputs = read_each(source.outputs(), [&](const stored::Port* port) { return read_port(*port).info; });
    require_intact(
        model.inputs.size() == model.graph->inputs().size() && model.outputs.size() == model.graph->outputs().size(),
        "its inputs and outputs do not fit its graph");
    model.state =
        read_each(source.state(), [](const stored::State* link) { return StateLink{link->axis(), link->grows()}; });
    require_intact(has_sound_state(model), "its state does not fit its inputs and outputs");
    if (source.cache_switch().value_or(-1) >= 0) {
      model.cache_switch = *source.cache_switch();
      require_intact(*model.cache_switch < model.fed_count(), "its cache switch is not one of its inputs");
    }
    model.tie_dims = source.tie_dims();
    model.frozen_inputs = texts_of(source.frozen_inputs());
    const Texts pairs = texts_of(source.metadata());
    for (size_t index = 0; index + 1 < pairs.size(); index += 2) model.metadata[pairs[index]] = pairs[index + 1];
    model.padding_mask = text_of(source.padding_mask());
    if (source.precision() != nullptr) model.precision = read_precision(*source.precision());
  }

 private:
  PrecisionReport read_precision(const stored::Precision& source) {
    PrecisionReport report{{}, source.max_error(), source.error(), source.expected_gain()};
    const Texts pairs = texts_of(source.products());
    for (size_t index = 0; index + 1 < pairs.size(); index += 2)
      report.products.push_back({pairs[index], pairs[index + 1]});
    return report;
  }

  // The result has the storage shape, not the origin shape.
  Tensor read_tensor(const stored::Tensor& source, const Integers& origin, const StorageFormat& format) {
    const auto dtype = static_cast<DType>(source.dtype());
    require_intact(size_of(dtype) > 0 && dtype != DType::container, "a tensor has an unknown element type");
    require_intact(origin.size() <= max_rank, "a tensor has too many axes");
    element_count(origin);
    const Shape shape = format.storage_shape(origin);
    if (dtype == DType::string) {
      const Texts strings = texts_of(source.strings());
      require_intact(strings.size() == element_count(shape), "a tensor lacks strings");
      return Tensor::strings(shape, strings);
    }
    const size_t available = weights_.size();
    require_intact(source.offset() % buffer_alignment == 0 && source.offset() <= available &&
                       storage_bytes(dtype, shape, {}) <= available - source.offset(),
                   "a tensor lies outside the weights");
    const auto [bytes, owner] = file_.weight(weights_.subspan(source.offset(), storage_bytes(dtype, shape, {})));
    if (dtype == DType::boolean && checked_booleans_.emplace(source.offset(), bytes.size()).second) {
      require_intact(std::ranges::all_of(bytes, [](std::byte byte) { return byte <= std::byte{1}; }),
                     "a tensor of bools holds other numbers");
    }
    return Tensor::borrow(dtype, shape, bytes.data(), owner);
  }

  Tensor read_plain_tensor(const stored::Tensor& source) {
    return read_tensor(source, integers_of(source.shape()), {});
  }

  Attribute read_attribute(const stored::Attribute& source) {
    const std::string name = text_of(source.name());
    const auto only = [](auto list) {
      require_intact(list.size() == 1, "an attribute lacks its value");
      return list[0];
    };
    switch (static_cast<AttributeKind>(source.kind())) {
      case AttributeKind::integer: return {name, only(integers_of(source.integers()))};
      case AttributeKind::real: return {name, only(items_of(source.reals()))};
      case AttributeKind::text: return {name, only(texts_of(source.texts()))};
      case AttributeKind::integers: return {name, integers_of(source.integers())};
      case AttributeKind::reals: return {name, items_of(source.reals())};
      case AttributeKind::texts: return {name, texts_of(source.texts())};
      default: break;
    }
    require_intact(source.tensor() != nullptr, "an attribute lacks its value");
    return {name, read_plain_tensor(*source.tensor())};
  }

  void read_graph(const stored::Graph& source, Graph& graph) {
    Values values = read_each(source.input_names(),
                              [&](const stored::Text* name) { return graph.add_input(text_of(name->text())); });
    for (const stored::Tensor* constant : items_of(source.constants())) {
      const Integers origin = integers_of(constant->shape());
      const StorageFormat format = format_of(constant->format());
      values.push_back(graph.add_stored_constant(read_tensor(*constant, origin, format), origin, format));
      values.back()->name = text_of(constant->name());
    }
    const auto value_numbered = [&](int32_t number) {
      require_intact(number >= -1 && number < static_cast<int64_t>(values.size()),
                     "a node reads a value that does not exist");
      return number >= 0 ? values[number] : nullptr;
    };
    for (const stored::Node* record : items_of(source.nodes())) {
      const auto outputs = items_of(record->outputs());
      const std::string op = text_of(record->op());
      const OpDefinition* stand_in = version_ == 1 ? format_1::find_stand_in(op) : nullptr;
      Node& node = graph.insert(stand_in != nullptr ? *stand_in : graph.definition(op),
                                read_each(record->inputs(), value_numbered), outputs.size());
      node.engine = text_of(record->engine());
      node.refusals = texts_of(record->refusals());
      const Texts pairs = texts_of(record->origins());
      for (size_t index = 0; index + 1 < pairs.size(); index += 2)
        node.origins.push_back({pairs[index], pairs[index + 1]});
      for (const stored::Attribute* attribute : items_of(record->attributes()))
        node.attributes.set(read_attribute(*attribute));
      for (size_t index = 0; index < outputs.size(); ++index) {
        Value* output = values.emplace_back(node.output(index));
        output->name = text_of(outputs[index]->name());
        output->format = format_of(outputs[index]->format());
      }
      for (const stored::Graph* body : items_of(record->subgraphs())) {
        node.add_subgraph(std::make_unique<Graph>(graph.context()));
        read_graph(*body, *node.subgraphs().back());
      }
    }
    for (Value* output : read_each(source.outputs(), value_numbered)) graph.add_output(output);
  }

  ModelInput read_port(const stored::Port& source) {
    ModelInput port{.info = {.name = text_of(source.name()),
                             .dtype = static_cast<DType>(source.dtype()),
                             .kind = static_cast<ValueKind>(source.kind()),
                             .has_default = source.fallback() != nullptr}};
    if (source.fallback() != nullptr) port.fallback = read_plain_tensor(*source.fallback());
    if (source.shape() == nullptr) return port;
    port.info.shape = read_each(source.shape(), [&](const stored::Dimension* record) {
      port.ranges.push_back({record->min(), record->max()});
      Dimension dimension(text_of(record->name()));
      dimension.size = record->size();
      return dimension;
    });
    return port;
  }

  uint64_t version_;
  ModelBytes& file_;
  std::span<const std::byte> weights_;
  // Many constants may share their data, so each offset and size is checked once.
  std::set<std::pair<size_t, size_t>> checked_booleans_;
};

}  // namespace

StoredModel read_model(const SharedBytes& file, const Registry& registry) {
  ModelBytes unshared(file, /*may_share=*/false);
  return read_model(unshared, registry);
}

StoredModel read_model(ModelBytes& bytes, const Registry& registry) {
  const SharedBytes& file = bytes.with_gaps();
  const FileHeader header = read_header(file.bytes.size(), reader_of(file.bytes));
  // It is copied so that nothing can change it between verifying and reading.
  const SharedBytes structure = copy_bytes(file.bytes.subspan(sizeof(header), header.structure_bytes));
  require_intact(xxh3_64(structure.bytes) == header.structure_checksum, "the checksum of its structure is wrong");
  const std::span weights = file.bytes.subspan(header.weights_offset, header.weights_bytes);
  // Each level of subgraphs is two tables deep. A table takes at least 4 bytes, so no honest file has more than this
  // many.
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(structure.bytes.data()), structure.bytes.size(),
                                 2 * deepest_nesting + 8,
                                 static_cast<flatbuffers::uoffset_t>(structure.bytes.size() / 4));
  require_intact(stored::VerifyModelBuffer(verifier), "its structure is malformed");
  const stored::Model& source = *stored::GetModel(structure.bytes.data());
  StoredModel result{ModelGraph(registry), {}};
  ModelReader(structure.bytes.size(), bytes, weights, header.version).read(source, result);
  check_graph(*result.model.graph);
  if (header.version == 1) format_1::upgrade(result.model);
  return result;
}

}  // namespace treadle
