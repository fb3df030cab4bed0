// Reading all of an ONNX file but its weights.
#pragma once

#include "base/file.h"

namespace treadle::onnx {

// A copy of the file in which the elements of large tensors may be zeros, which take neither time nor memory.
// `read_model` finds in it what it finds in the file.
SharedBytes read_without_weights(const InputFile& file);

}  // namespace treadle::onnx
