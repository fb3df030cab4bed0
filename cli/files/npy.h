// NumPy's .npy files.
#pragma once

#include <filesystem>

#include "treadle/tensor.h"

namespace treadle::cli {

// Reads versions 1 to 3, in either byte order and either order of axes. NumPy stores the types of `ml_dtypes` as raw
// bytes with no name; those are taken to be `expected`.
Tensor read_npy(const std::filesystem::path& path, DType expected);

// Strings are stored as bytes, and the types of `ml_dtypes` as NumPy does it.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace treadle::cli
