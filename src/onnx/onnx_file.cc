#include "treadle/onnx_file.h"

#include "base/fail.h"
#include "base/file.h"
#include "onnx/model_reader.h"
#include "onnx/wire/declared_type.h"
#include "onnx/wire/fields.h"
#include "onnx/wire/tensor_reader.h"
#include "onnx/wire/without_weights.h"

namespace treadle {
namespace onnx {
namespace {

OnnxDeclarations declarations_of(const ModelMessage& model) {
  OnnxDeclarations declared{.ir_version = model.ir_version,
                            .producer_name = std::string(model.producer_name),
                            .domain = std::string(model.domain),
                            .model_version = model.model_version,
                            .doc_string = std::string(model.doc_string),
                            .graph_name = std::string(model.graph.name),
                            .graph_doc_string = std::string(model.graph.doc_string),
                            .inputs = {},
                            .outputs = {}};
  for (const ValueMessage& input : model.graph.inputs)
    declared.inputs.push_back(read_declared_value(input.name, input.type));
  for (const ValueMessage& output : model.graph.outputs)
    declared.outputs.push_back(read_declared_value(output.name, output.type));
  std::set<std::string_view> initialized;
  for (const InitializerMessage& initializer : model.graph.initializers) {
    initialized.insert(initializer.name);
    // Field 13 of a TensorProto is its external_data.
    for (Fields field(initializer.bytes); !initializer.is_sparse && field.next();) {
      if (field.number() != 13) continue;
      if (const auto [key, value] = read_entry(field.bytes()); key == "location")
        declared.external_files.emplace(value);
    }
  }
  for (DeclaredValue& input : declared.inputs) input.info.has_default = initialized.contains(input.info.name);
  return declared;
}

Tensor read_value_message(std::string_view message, ValueKind kind, TensorReader& tensors) {
  // The copy is aligned, and does not depend on the file.
  if (kind == ValueKind::tensor) return tensors.read(message, /*is_sparse=*/false).clone();
  if (kind == ValueKind::map || kind == ValueKind::map_sequence) fail<InputError>("a map cannot be given as a file");
  // SequenceProto and OptionalProto both hold tensors in field 3, and sequences in field 5.
  const bool holds_sequence = kind == ValueKind::optional_sequence;
  std::vector<Tensor> items;
  for (Fields field(message); field.next();) {
    if (field.number() != (holds_sequence ? 5 : 3)) continue;
    items.push_back(
        read_value_message(field.bytes(), holds_sequence ? ValueKind::sequence : ValueKind::tensor, tensors));
  }
  return Tensor::container(items);
}

}  // namespace
}  // namespace onnx

OnnxDeclarations read_onnx_declarations(const std::filesystem::path& path) {
  const SharedBytes file = onnx::read_without_weights(InputFile(path));
  return onnx::declarations_of(onnx::read_whole_model(file.bytes, path));
}

OnnxDeclarations read_onnx_declarations(std::span<const std::byte> contents,
                                        const std::optional<std::filesystem::path>& path) {
  return onnx::declarations_of(onnx::read_whole_model(contents, path));
}

Tensor read_onnx_value(const std::filesystem::path& path, ValueKind kind) try {
  const SharedBytes file = read_file(path);
  onnx::TensorReader tensors(file.owner, path);
  return onnx::read_value_message({reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()}, kind, tensors);
} catch (const Error& error) {
  fail<InputError>("cannot read {} as a value in ONNX's format: {}", quote(path.string()), error.what());
}

}  // namespace treadle
