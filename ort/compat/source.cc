#include "compat/source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <system_error>

#include "compat/failure.h"
#include "compat/user_cache.h"

namespace treadle::ort {
namespace {

constexpr off_t max_kept_bytes = off_t{64} << 20;

using FileStatus = struct stat;

FileStatus status_of(int descriptor) {
  FileStatus status{};
  return fstat(descriptor, &status) == 0 ? status : FileStatus{};
}

FileStatus status_of(const std::filesystem::path& path) {
  FileStatus status{};
  return stat(path.c_str(), &status) == 0 ? status : FileStatus{};
}

std::array<int64_t, 5> stamp_from(const FileStatus& status) {
  return {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size,
          status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

std::span<const std::byte> bytes_in(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data()), tensor.bytes()};
}

[[noreturn]] void fail_to_read(const std::filesystem::path& path) {
  const std::string reason = std::generic_category().message(errno);
  throw Failure(Status::fail, "cannot read " + in_quotes(path.string()) + ": " + reason, ErrorCode::file_access);
}

// These are the models with a scalar input, with two input dimensions of one name, or with an initialiser as an input.
bool may_need_compiling_again(const OnnxDeclarations& declared) {
  std::set<std::string> names;
  for (const DeclaredValue& input : declared.inputs) {
    if (input.info.has_default && declared.ir_version >= 4) return true;
    if (!input.info.shape) continue;
    if (input.info.shape->empty()) return true;
    for (const Dimension& dimension : *input.info.shape) {
      if (!dimension.name.empty() && !names.insert(dimension.name).second) return true;
    }
  }
  return false;
}

}  // namespace

template <class Read>
auto Source::read_original(const Read& read) const {
  if (path_.empty()) return read(contents_);
  // Only a path leads to external data. If another file takes the name meanwhile, that one may have been read.
  try {
    if (is_in_place()) {
      auto result = read(path_);
      if (is_in_place()) return result;
    }
  } catch (const Error&) {
    if (is_in_place()) throw;
  }
  if (!external_stamps_.empty()) fail_as_changed();
  return owner_ != nullptr ? read(contents_) : read(bytes_in(read_held_file()));
}

Source::Source(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos || !S_ISREG(status_of(path).st_mode))
    throw Failure(Status::no_such_file, "there is no file " + in_quotes(path.c_str()), ErrorCode::file_not_found);
  path_ = std::filesystem::absolute(path);
  const int descriptor = open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) fail_to_read(path_);
  descriptor_.reset(new int(descriptor), [](const int* held) {
    close(*held);
    delete held;
  });
  const FileStatus status = status_of(descriptor);
  stamp_ = stamp_from(status);
  declarations_ = read_declarations();
  for (const std::string& name : declarations_.external_files) {
    const std::filesystem::path file = path_.parent_path() / name;
    external_stamps_[file] = stamp_from(status_of(file));
  }
  if (status.st_size <= max_kept_bytes && external_stamps_.empty() && may_need_compiling_again(declarations_)) {
    const auto copy = std::make_shared<const Tensor>(read_held_file());
    contents_ = bytes_in(*copy);
    owner_ = copy;
  }
}

Source::Source(std::span<const std::byte> contents, std::shared_ptr<const void> owner)
    : contents_(contents), owner_(std::move(owner)) {
  declarations_ = read_declarations();
}

OnnxDeclarations Source::read_declarations() const try {
  return read_original([](const auto& onnx) { return read_onnx_declarations(onnx); });
} catch (const ModelError& error) {
  const bool is_about_access = error.code() == ErrorCode::file_access || error.code() == ErrorCode::file_changed;
  throw Failure(is_about_access ? Status::fail : Status::invalid_protobuf, error);
} catch (const Error& error) {
  throw Failure(Status::fail, error);
}

// The file is not mapped, since that would end the process if it were cut short meanwhile. A large tensor lies on huge
// pages, which fill several times as fast as the heap's.
Tensor Source::read_held_file() const {
  const FileStatus status = status_of(*descriptor_);
  if (stamp_from(status) != stamp_) fail_as_changed();
  Tensor copy = Tensor::uninitialized(DType::uint8, {status.st_size});
  for (off_t start = 0; start < status.st_size;) {
    const ssize_t count = pread(*descriptor_, static_cast<char*>(copy.data()) + start, status.st_size - start, start);
    if (count == 0) fail_as_changed();
    if (count < 0 && errno != EINTR) fail_to_read(path_);
    if (count > 0) start += count;
  }
  if (stamp_from(status_of(*descriptor_)) != stamp_) fail_as_changed();
  return copy;
}

bool Source::is_in_place() const {
  for (const auto& [file, stamp] : external_stamps_) {
    if (stamp_from(status_of(file)) != stamp) return false;
  }
  return stamp_from(status_of(path_)) == stamp_;
}

void Source::fail_as_changed() const {
  throw Failure(Status::fail,
                "this call needs " + in_quotes(path_.string()) +
                    " compiled, but it or its external data has changed since the session opened it",
                ErrorCode::file_changed);
}

Model Source::compile(CompileOptions options) const try {
  // A program that decrypts its model keeps it off the disk: in bytes, or in a file that has no name.
  const bool is_on_disk = !path_.empty() && status_of(*descriptor_).st_nlink > 0;
  if (is_on_disk || is_cache_chosen()) options.cache = user_cache();
  return read_original([&](const auto& onnx) { return treadle::compile(onnx, options); });
} catch (const Error& error) {
  throw Failure(error.node().empty() ? Status::fail : Status::invalid_graph, error);
}

}  // namespace treadle::ort
