#include "files/protobuf.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "treadle/treadle.h"

namespace treadle::cli {
namespace {

// Field numbers of onnx.proto.
namespace field {
constexpr int model_ir_version = 1;
constexpr int model_graph = 7;
constexpr int model_opset_import = 8;
constexpr int opset_version = 2;
constexpr int graph_initializer = 5;
constexpr int graph_output = 12;
constexpr int value_name = 1;
constexpr int tensor_name = 8;
// In both SequenceProto and OptionalProto.
constexpr int tensor_item = 3;
constexpr int optional_sequence_item = 5;
}  // namespace field

std::string contents_of(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string contents;
  std::array<char, 65536> block;
  while (file.read(block.data(), block.size()) || file.gcount() > 0) contents.append(block.data(), file.gcount());
  if (!file.eof()) throw Error(fmt::format("cannot read {:?}: {}", path.string(), std::strerror(errno)));
  return contents;
}

// The importer knows every encoding of a tensor, so it is given a model whose one output is this constant.
Tensor parse_tensor_proto(std::string tensor) {
  constexpr int ir_version = 10;
  constexpr int opset = 21;
  const std::string name = "tensor";
  // Of a field given twice, the last counts.
  protozero::pbf_writer(tensor).add_string(field::tensor_name, name);
  std::string bytes;
  {
    protozero::pbf_writer model(bytes);
    model.add_int64(field::model_ir_version, ir_version);
    protozero::pbf_writer(model, field::model_opset_import).add_int64(field::opset_version, opset);
    protozero::pbf_writer graph(model, field::model_graph);
    graph.add_message(field::graph_initializer, tensor);
    protozero::pbf_writer(graph, field::graph_output).add_string(field::value_name, name);
  }
  return compile(std::as_bytes(std::span(bytes)), {.engines = {"reference"}}).run(Tensors()).at(name);
}

Tensor parse_value_proto(const std::string& bytes, ValueKind kind) {
  if (kind == ValueKind::tensor) return parse_tensor_proto(bytes);
  if (kind == ValueKind::map || kind == ValueKind::map_sequence) throw InputError("a map cannot be given as a file");
  const bool holds_sequence = kind == ValueKind::optional_sequence;
  std::vector<Tensor> items;
  protozero::pbf_reader message(bytes);
  while (message.next(holds_sequence ? field::optional_sequence_item : field::tensor_item,
                      protozero::pbf_wire_type::length_delimited)) {
    items.push_back(parse_value_proto(message.get_string(), holds_sequence ? ValueKind::sequence : ValueKind::tensor));
  }
  return Tensor::container(items);
}

}  // namespace

Tensor read_protobuf(const std::filesystem::path& path, ValueKind kind) {
  const std::string contents = contents_of(path);
  try {
    return parse_value_proto(contents, kind);
  } catch (const std::exception& error) {
    throw InputError(fmt::format("cannot read {:?} as a value in ONNX's format: {}", path.string(), error.what()));
  }
}

}  // namespace treadle::cli
