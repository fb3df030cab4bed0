#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>

#include "base/fail.h"
#include "base/memory.h"

namespace treadle {
namespace {

[[noreturn]] void fail_on_file(std::string_view action, const std::filesystem::path& path) {
  const std::string reason = std::generic_category().message(errno);
  fail<ModelError>("cannot {} {}: {}", action, quote(path.string()), reason);
}

class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }

 private:
  int number_;
};

// Without O_NONBLOCK, opening a pipe would wait for a writer.
constexpr int reading = O_RDONLY | O_NONBLOCK;

size_t regular_file_size(const Descriptor& file, const std::filesystem::path& path) {
  struct stat status{};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_on_file("open", path);
  if (!S_ISREG(status.st_mode)) {
    fail<ModelError>("cannot read {}: it is {}", quote(path.string()),
                     S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  }
  return static_cast<size_t>(status.st_size);
}

bool write_all(const Descriptor& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file.number(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(written, 0));
  }
  return fsync(file.number()) == 0;
}

}  // namespace

SharedBytes map_file(const std::filesystem::path& path) {
  const Descriptor file(path, reading);
  const size_t size = regular_file_size(file, path);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.number(), 0);
  if (address == MAP_FAILED) fail_on_file("map", path);
  return {{static_cast<const std::byte*>(address), size}, {address, [size](void* start) { munmap(start, size); }}};
}

SharedBytes read_file(const std::filesystem::path& path) {
  const Descriptor file(path, reading);
  const size_t size = regular_file_size(file, path);
  const std::shared_ptr<std::byte> memory = allocate_bytes(size);
  size_t filled = 0;
  while (filled < size) {
    const ssize_t count = read(file.number(), memory.get() + filled, size - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_on_file("read", path);
    filled += std::max<ssize_t>(count, 0);
  }
  return {{memory.get(), filled}, memory};
}

void replace_file(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  std::error_code ignored;
  const std::filesystem::file_status old = std::filesystem::status(path, ignored);
  if (std::filesystem::exists(old) && !std::filesystem::is_regular_file(old)) {
    fail<ModelError>("cannot write {}: it exists and is not a regular file", quote(path.string()));
  }
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const std::filesystem::path draft = folder / fmt::format(".treadle-{:08x}.part", std::random_device()());
  const auto fill = [&](const Descriptor& file) {
    if (file.number() < 0) return false;
    if (std::filesystem::exists(old)) fchmod(file.number(), static_cast<mode_t>(old.permissions()));
    return write_all(file, bytes);
  };
  // A file without a name vanishes if the process is killed. Some file systems have none, and naming one needs /proc.
  const Descriptor nameless(folder, O_WRONLY | O_TMPFILE);
  const std::string link = fmt::format("/proc/self/fd/{}", nameless.number());
  const bool is_written =
      nameless.number() >= 0 && access(link.c_str(), F_OK) == 0
          ? fill(nameless) && linkat(AT_FDCWD, link.c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW) == 0
          : fill(Descriptor(draft, O_WRONLY | O_CREAT | O_EXCL));
  if (is_written && rename(draft.c_str(), path.c_str()) == 0) return;
  const int reason = errno;
  unlink(draft.c_str());
  errno = reason;
  fail_on_file("write", path);
}

SharedBytes copy_bytes(std::span<const std::byte> bytes) {
  const std::shared_ptr<std::byte> memory = allocate_bytes(bytes.size());
  std::copy(bytes.begin(), bytes.end(), memory.get());
  return {{memory.get(), bytes.size()}, memory};
}

}  // namespace treadle
