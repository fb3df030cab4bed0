// The .pb files of ONNX's test data.
#pragma once

#include <filesystem>

#include "treadle/tensor.h"

namespace treadle::cli {

// Reads a TensorProto, a SequenceProto or an OptionalProto. A file does not say which it is; `kind` does.
Tensor read_protobuf(const std::filesystem::path& path, ValueKind kind);

}  // namespace treadle::cli
