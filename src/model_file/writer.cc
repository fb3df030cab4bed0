// Writing a model file.
#include <cstring>
#include <map>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/hash.h"
#include "base/memory.h"
#include "engine_interface/storage_size.h"
#include "model_file/equal_weights.h"
#include "model_file/header.h"
#include "model_file/model_file.h"
#include "model_file/schema_generated.h"
#include "treadle/extend/threads.h"

namespace treadle {
namespace {

using flatbuffers::Offset;

// Every call that adds to the buffer has a statement of its own, since compilers order arguments differently.
class ModelWriter {
 public:
  SharedBytes write(const ModelGraph& model, std::span<const std::string> engines) {
    const auto graph = write_graph(*model.graph);
    const auto inputs = write_each(model.inputs, [&](const ModelInput& input) { return write_port(input); });
    const auto outputs = write_each(model.outputs, [&](const ValueInfo& info) { return write_port({info}); });
    const auto frozen = write_texts(model.frozen_inputs);
    Texts pairs;
    for (const auto& [key, value] : model.metadata) pairs.insert(pairs.end(), {key, value});
    const auto metadata = write_texts(pairs);
    const auto names = write_texts(engines);
    const auto state = write_each(
        model.state, [&](const StateLink& link) { return stored::CreateState(buffer_, link.axis, link.grows); });
    const int64_t cache_switch = model.cache_switch ? static_cast<int64_t>(*model.cache_switch) : -1;
    const auto padding_mask = write_text(model.padding_mask);
    const auto precision = write_precision(model.precision);
    buffer_.Finish(stored::CreateModel(buffer_, graph, inputs, outputs, model.tie_dims, frozen, metadata, names, state,
                                       cache_switch, padding_mask, precision));
    return assemble();
  }

 private:
  struct Weight {
    Tensor plain;
    StorageFormat format;
    size_t offset;
  };

  void require_room(size_t bytes) const {
    if (buffer_.GetSize() + bytes > max_structure_bytes) {
      fail<LimitError>("the model's names, attributes and strings take more than {} bytes", max_structure_bytes);
    }
  }

  template <class Items, class Write>
  auto write_each(const Items& items, const Write& write_one)
      -> Offset<flatbuffers::Vector<decltype(write_one(*items.begin()))>> {
    std::vector<decltype(write_one(*items.begin()))> offsets;
    offsets.reserve(items.size());
    for (const auto& item : items) {
      offsets.push_back(write_one(item));
      require_room(offsets.size() * sizeof(offsets[0]));
    }
    return buffer_.CreateVector(offsets);
  }

  Offset<flatbuffers::String> write_text(std::string_view text) {
    require_room(text.size());
    return buffer_.CreateString(text.data(), text.size());
  }

  Offset<flatbuffers::String> write_format(const StorageFormat& format) {
    return format.is_plain() ? 0 : write_text(format.name());
  }

  Offset<stored::Text> write_listed_text(std::string_view text) {
    return stored::CreateText(buffer_, write_text(text));
  }

  Offset<flatbuffers::Vector<Offset<stored::Text>>> write_texts(std::span<const std::string> texts) {
    return write_each(texts, [&](const std::string& text) { return write_listed_text(text); });
  }

  // Constants with equal bytes and one format share their place in the file.
  size_t place_weight(const Tensor& tensor, const StorageFormat& format) {
    const std::span bytes(static_cast<const std::byte*>(tensor.data()), tensor.bytes());
    const uint64_t sample = sample_hash(bytes);
    const auto [first, end] = by_sample_.equal_range(sample);
    for (auto entry = first; entry != end; ++entry) {
      const Weight& known = weights_[entry->second];
      const bool is_alike =
          known.format == format && known.plain.bytes() == bytes.size() &&
          (format.is_plain() || (known.plain.shape() == tensor.shape() && known.plain.dtype() == tensor.dtype()));
      if (is_alike && are_equal(bytes, static_cast<const std::byte*>(known.plain.data()))) return known.offset;
    }
    const size_t offset = weights_bytes_;
    if (std::distance(first, end) < max_equal_samples) by_sample_.emplace(sample, weights_.size());
    weights_.push_back({tensor, format, offset});
    weights_bytes_ += aligned_size(storage_bytes(tensor.dtype(), tensor.shape(), format));
    return offset;
  }

  Offset<stored::Tensor> write_tensor(const Tensor& tensor, const StorageFormat& format = {},
                                      std::string_view name = {}) {
    const bool has_strings = tensor.dtype() == DType::string;
    const auto shape = buffer_.CreateVector(tensor.shape().data(), tensor.shape().size());
    const auto format_name = write_format(format);
    const auto strings = has_strings ? write_each(tensor.values<std::string_view>(),
                                                  [&](std::string_view text) { return write_listed_text(text); })
                                     : 0;
    const auto stored_name = write_text(name);
    return stored::CreateTensor(buffer_, static_cast<uint8_t>(tensor.dtype()), shape, format_name,
                                has_strings ? 0 : place_weight(tensor, format), strings, stored_name);
  }

  Offset<stored::Attribute> write_attribute(const Attribute& attribute) {
    const auto as_list = [&]<class T>(T* /*type*/) -> std::span<const T> {
      if (const T* one = std::get_if<T>(&attribute.data)) return {one, 1};
      const auto* list = std::get_if<std::vector<T>>(&attribute.data);
      return list != nullptr ? *list : std::span<const T>();
    };
    const auto write_numbers = [&](auto numbers) {
      require_room(numbers.size_bytes());
      return numbers.empty() ? 0 : buffer_.CreateVector(numbers.data(), numbers.size());
    };
    const auto name = write_text(attribute.name);
    const auto integers = write_numbers(as_list(static_cast<int64_t*>(nullptr)));
    const auto reals = write_numbers(as_list(static_cast<float*>(nullptr)));
    const auto texts = write_texts(as_list(static_cast<std::string*>(nullptr)));
    const auto tensor = attribute.kind() == AttributeKind::tensor ? write_tensor(std::get<Tensor>(attribute.data)) : 0;
    return stored::CreateAttribute(buffer_, name, static_cast<uint8_t>(attribute.kind()), integers, reals, texts,
                                   tensor);
  }

  Offset<stored::Node> write_node(const Node& node, const std::vector<int32_t>& input_numbers) {
    const auto op = write_text(node.op());
    const auto engine = write_text(node.engine);
    Texts pairs;
    for (const Origin& origin : node.origins) pairs.insert(pairs.end(), {origin.name, origin.op});
    const auto origins = write_texts(pairs);
    const auto refusals = write_texts(node.refusals);
    const auto inputs = buffer_.CreateVector(input_numbers);
    const auto outputs = write_each(node.outputs(), [&](const Value* output) {
      const auto name = write_text(output->name);
      const auto format = write_format(output->format);
      return stored::CreateOutput(buffer_, name, format);
    });
    const auto attributes =
        write_each(node.attributes, [&](const Attribute& attribute) { return write_attribute(attribute); });
    const auto subgraphs =
        write_each(node.subgraphs(), [&](const std::unique_ptr<Graph>& graph) { return write_graph(*graph); });
    return stored::CreateNode(buffer_, op, engine, origins, refusals, inputs, outputs, attributes, subgraphs);
  }

  Offset<stored::Graph> write_graph(const Graph& graph) {
    std::unordered_map<const Value*, int32_t> numbers{{nullptr, -1}};
    const auto number = [&](const Value* value) { return numbers.emplace(value, numbers.size() - 1).second; };
    Values constants;
    const auto note_constants = [&](const Values& values) {
      for (Value* value : values) {
        if (value != nullptr && value->is_constant() && number(value)) constants.push_back(value);
      }
    };
    const auto numbers_of = [&](const Values& values) {
      std::vector<int32_t> list;
      for (const Value* value : values) list.push_back(numbers.at(value));
      return list;
    };
    for (const Value* input : graph.inputs()) number(input);
    for (const Node& node : graph.nodes()) note_constants(node.inputs());
    note_constants(graph.outputs());
    const auto names = write_each(graph.inputs(), [&](const Value* input) { return write_listed_text(input->name); });
    const auto tensors = write_each(
        constants, [&](const Value* value) { return write_tensor(value->constant(), value->format, value->name); });
    const auto nodes = write_each(graph.nodes(), [&](const Node& node) {
      for (const Value* output : node.outputs()) number(output);
      return write_node(node, numbers_of(node.inputs()));
    });
    const auto outputs = buffer_.CreateVector(numbers_of(graph.outputs()));
    return stored::CreateGraph(buffer_, names, tensors, nodes, outputs);
  }

  Offset<stored::Port> write_port(const ModelInput& port) {
    const ValueInfo& info = port.info;
    const auto name = write_text(info.name);
    size_t axis = 0;
    const auto write_dimension = [&](const Dimension& dimension) {
      const Interval range = axis < port.ranges.size() ? port.ranges[axis++] : Interval{0};
      const auto symbol = write_text(dimension.name);
      return stored::CreateDimension(buffer_, dimension.size, symbol, range.min, range.max);
    };
    const auto shape = info.shape ? write_each(*info.shape, write_dimension) : 0;
    const auto fallback = port.fallback ? write_tensor(port.fallback) : 0;
    return stored::CreatePort(buffer_, name, static_cast<uint8_t>(info.dtype), static_cast<uint8_t>(info.kind), shape,
                              fallback);
  }

  Offset<stored::Precision> write_precision(const PrecisionReport& report) {
    Texts pairs;
    for (const auto& [name, precision] : report.products) pairs.insert(pairs.end(), {name, precision});
    const auto products = write_texts(pairs);
    return stored::CreatePrecision(buffer_, products, report.max_error, report.error, report.expected_gain);
  }

  SharedBytes assemble() const {
    const std::span structure = std::as_bytes(std::span(buffer_.GetBufferPointer(), buffer_.GetSize()));
    FileHeader header{.structure_bytes = structure.size(),
                      .structure_checksum = xxh3_64(structure),
                      .weights_offset = aligned_size(sizeof(FileHeader) + structure.size()),
                      .weights_bytes = weights_bytes_};
    const size_t total = header.weights_offset + weights_bytes_;
    const std::shared_ptr<std::byte> file = allocate_bytes(total);
    std::byte* weights = file.get() + header.weights_offset;
    std::fill(std::copy(structure.begin(), structure.end(), file.get() + sizeof(FileHeader)), weights, std::byte{0});
    Threads(weights_bytes_ > threaded_bytes ? Threads::available() : 1)
        .run(static_cast<int64_t>(weights_.size()), [&](int64_t index, int) {
          const Weight& weight = weights_[index];
          const size_t bytes = storage_bytes(weight.plain.dtype(), weight.plain.shape(), weight.format);
          weight.format.pack(weight.plain, weights + weight.offset);
          std::memset(weights + weight.offset + bytes, 0, aligned_size(bytes) - bytes);
        });
    header.weights_checksum = chunked_hash({weights, weights_bytes_}).low;
    std::memcpy(file.get(), &header, sizeof(header));
    return {{file.get(), total}, file};
  }

  // FlatBuffers' offsets reach 2 GiB, and its builder does not check them.
  static constexpr size_t max_structure_bytes = 2'000'000'000;
  static constexpr size_t threaded_bytes = size_t{16} << 20;

  flatbuffers::FlatBufferBuilder buffer_;
  std::vector<Weight> weights_;
  std::multimap<uint64_t, size_t> by_sample_;
  size_t weights_bytes_ = 0;
};

}  // namespace

SharedBytes write_model(const ModelGraph& model, std::span<const std::string> engines) {
  return ModelWriter().write(model, engines);
}

}  // namespace treadle
