// Host memory that changes its size without copying: the system moves pages, not their contents.
#pragma once

#include <cstddef>

namespace treadle {

class GrowingBytes {
 public:
  GrowingBytes() = default;
  GrowingBytes(const GrowingBytes&) = delete;
  GrowingBytes& operator=(const GrowingBytes&) = delete;
  ~GrowingBytes();

  // Null while the size is 0. It may change with the size.
  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  // Keeps the bytes that remain. Throws `LimitError`, and changes nothing, if there is no room.
  void resize(size_t bytes);

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace treadle
