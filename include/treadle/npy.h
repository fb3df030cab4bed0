// NumPy's .npy files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "treadle/tensor.h"

namespace treadle {

// Reads versions 1 to 3, in either byte order and either order of axes. NumPy stores the types of `ml_dtypes` as raw
// bytes with no name; those are taken to be `expected`. Throws `InputError` on anything else.
Tensor read_npy(const std::filesystem::path& path, DType expected = DType::undefined);
Tensor read_npy(std::span<const std::byte> contents, DType expected = DType::undefined);

// Strings are stored as bytes, and the types of `ml_dtypes` as NumPy does it. Not for a container.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

// A folder for tensors that are named by a model.
class NpyFolder {
 public:
  // Creates it if need be.
  explicit NpyFolder(std::filesystem::path folder);

  // Whatever the name holds, the file stays in the folder, is not hidden, and is not one that this object wrote before.
  std::filesystem::path write(std::string_view name, const Tensor& tensor);

 private:
  std::filesystem::path folder_;
  std::set<std::string> taken_;
};

}  // namespace treadle
