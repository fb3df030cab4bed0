// Says what a file is, once it has turned out not to be an ONNX model.
#pragma once

#include <string>
#include <string_view>

namespace treadle::onnx {

// What the bytes are and what to do, to follow the file's name. `is_cut` says that decoding ran past their end.
std::string explain_foreign_file(std::string_view bytes, bool is_cut);

}  // namespace treadle::onnx
