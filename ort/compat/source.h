// The ONNX model behind a session, which may have to be compiled again long after it was first read.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <span>

#include "treadle/model.h"
#include "treadle/onnx_file.h"

namespace treadle::ort {

// Programs remove or overwrite a model's file as soon as they have a session. So the file is held open, and a small one
// that a call could force to be compiled again is also kept in memory. Every error is a `Failure`.
class Source {
 public:
  explicit Source(const std::filesystem::path& path);
  // `owner` keeps the bytes alive.
  Source(std::span<const std::byte> contents, std::shared_ptr<const void> owner);

  const OnnxDeclarations& declarations() const { return declarations_; }
  // Uses the user's cache. It never compiles anything but the model that was first read.
  Model compile(CompileOptions options) const;

 private:
  // A file's device, inode, size and time of modification; zeros for no file.
  using Stamp = std::array<int64_t, 5>;

  OnnxDeclarations read_declarations() const;
  Tensor read_held_file() const;
  // Calls `read` with the path while that leads to the model that was first read, and otherwise with its bytes.
  template <class Read>
  auto read_original(const Read& read) const;
  bool is_in_place() const;
  [[noreturn]] void fail_as_changed() const;

  // Empty for a model that was given as bytes.
  std::filesystem::path path_;
  std::shared_ptr<const int> descriptor_;
  Stamp stamp_{};
  std::map<std::filesystem::path, Stamp> external_stamps_;
  std::span<const std::byte> contents_;
  std::shared_ptr<const void> owner_;
  OnnxDeclarations declarations_;
};

}  // namespace treadle::ort
