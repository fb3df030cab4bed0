// Decodes the tensors of an ONNX file.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "onnx/wire/external_data.h"
#include "treadle/tensor.h"

namespace treadle::onnx {

// A tensor shares the bytes of its file wherever they have the layout that it needs, so it may be unaligned.
class TensorReader {
 public:
  // `owner` keeps alive the bytes of the model, which all messages lie in.
  TensorReader(std::shared_ptr<const void> owner, std::optional<std::filesystem::path> model_path)
      : owner_(std::move(owner)), external_(std::move(model_path)) {}

  // A TensorProto, or a SparseTensorProto made dense.
  Tensor read(std::string_view message, bool is_sparse);
  const ExternalData& external_data() const { return external_; }

 private:
  Tensor read_dense(std::string_view message);
  Tensor read_sparse(std::string_view message);

  std::shared_ptr<const void> owner_;
  ExternalData external_;
  // By where their messages start: a function's tensors are decoded once, however often it is called.
  std::unordered_map<const char*, Tensor> known_;
  size_t densified_bytes_ = 0;
};

}  // namespace treadle::onnx
