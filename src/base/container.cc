#include "base/container.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/fail.h"

// Items follow one another. Each is its element type, its rank and its dimensions as int64, then its data, padded to 8.
namespace treadle {
namespace {

constexpr int64_t word_bytes = sizeof(int64_t);

int64_t data_words(const TensorView& item) { return divide_up(static_cast<int64_t>(item.bytes()), word_bytes); }

}  // namespace

int64_t container_size(std::span<const TensorView> items) {
  int64_t words = 0;
  for (const TensorView& item : items) words += 2 + item.rank() + data_words(item);
  return words * word_bytes;
}

void write_container(std::span<const TensorView> items, void* container) {
  auto* words = static_cast<int64_t*>(container);
  for (const TensorView& item : items) {
    *words++ = static_cast<int64_t>(item.dtype);
    *words++ = item.rank();
    words = std::copy(item.shape.begin(), item.shape.end(), words);
    if (item.bytes() == 0) continue;
    words[data_words(item) - 1] = 0;
    std::memcpy(words, item.data, item.bytes());
    words += data_words(item);
  }
}

std::vector<TensorView> read_container(const TensorView& container) {
  const auto require = [](bool condition) {
    if (!condition) fail<InputError>("expected a sequence, optional or map, made by Tensor::container");
  };
  require(container.dtype == DType::container);
  std::span<int64_t> words(container.as<int64_t>(), container.size() / word_bytes);
  std::vector<TensorView> items;
  while (!words.empty()) {
    require(words.size() >= 2 && static_cast<uint64_t>(words[1]) <= words.size() - 2);
    const TensorView item(static_cast<DType>(words[0]), words.subspan(2, words[1]), words.data() + 2 + words[1]);
    words = words.subspan(2 + item.rank());
    require(size_of(item.dtype) > 0 && element_count(item.shape) <= words.size_bytes() / size_of(item.dtype));
    words = words.subspan(data_words(item));
    items.push_back(item);
  }
  return items;
}

}  // namespace treadle
