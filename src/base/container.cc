#include "base/container.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"

// Items follow one another. Each is its element type, its rank and its dimensions as int64, then its data, padded to 8,
// and then its `Links`.
namespace treadle {
namespace {

constexpr int64_t word_bytes = sizeof(int64_t);

// They lead from the end of an item back to the ends of earlier ones, as the parents in a Fenwick tree do. So the last
// item tells the count, an item is appended in constant time on average, and any item is found in a few jumps. Among
// items of one size it takes a single jump.
struct Links {
  // It is 1 for the first item.
  int64_t number;
  // In bytes: the item's own length, and the way back to item `jump_number()`.
  int64_t length;
  int64_t jump;
  // How many items in a row, up to this one, have its length.
  int64_t alike;

  int64_t jump_number() const { return number & (number - 1); }
  bool operator==(const Links&) const = default;
};

constexpr int64_t link_words = sizeof(Links) / word_bytes;

const Links& links_before(const std::byte* end) { return reinterpret_cast<const Links*>(end)[-1]; }

// Goes back from `end`, before which lie `count` items, to where only `wanted` do.
const std::byte* end_of_item(const std::byte* end, int64_t count, int64_t wanted) {
  while (count > wanted) {
    const Links& links = links_before(end);
    if (count - wanted <= links.alike) return end - (count - wanted) * links.length;
    const bool jumps = links.jump_number() >= wanted;
    end -= jumps ? links.jump : links.length;
    count = jumps ? links.jump_number() : count - 1;
  }
  return end;
}

// For the item in [start, end), which follows `count` linked ones.
Links links_of(const std::byte* start, const std::byte* end, int64_t count) {
  Links links{count + 1, end - start, 0, 1};
  if (count > 0 && links_before(start).length == links.length) links.alike += links_before(start).alike;
  links.jump = end - end_of_item(start, count, links.jump_number());
  return links;
}

TensorView item_starting_at(const std::byte* start) {
  auto* words = reinterpret_cast<int64_t*>(const_cast<std::byte*>(start));
  return {static_cast<DType>(words[0]), std::span(words + 2, words[1]), words + 2 + words[1]};
}

int64_t data_words(const TensorView& item) { return divide_up(static_cast<int64_t>(item.bytes()), word_bytes); }

}  // namespace

int64_t container_size(std::span<const TensorView> items) {
  int64_t words = 0;
  for (const TensorView& item : items) words += 2 + item.rank() + data_words(item) + link_words;
  return words * word_bytes;
}

TensorView append_item(DType dtype, std::span<const int64_t> shape, std::byte*& place) {
  auto* words = reinterpret_cast<int64_t*>(place);
  *words++ = static_cast<int64_t>(dtype);
  *words++ = std::ssize(shape);
  words = std::copy(shape.begin(), shape.end(), words);
  const TensorView item(dtype, shape, words);
  if (item.bytes() > 0) words[data_words(item) - 1] = 0;
  place = reinterpret_cast<std::byte*>(words + data_words(item) + link_words);
  return item;
}

void write_items(std::span<const TensorView> items, void* start) {
  auto* place = static_cast<std::byte*>(start);
  for (const TensorView& item : items)
    std::copy_n(item.as<std::byte>(), item.bytes(), append_item(item.dtype, item.shape, place).as<std::byte>());
}

void link_items(void* container, int64_t from, int64_t size) {
  auto* const first = static_cast<std::byte*>(container);
  int64_t count = from > 0 ? links_before(first + from).number : 0;
  for (std::byte* start = first + from; start < first + size; ++count) {
    const TensorView item = item_starting_at(start);
    std::byte* const end = start + container_size({&item, 1});
    reinterpret_cast<Links*>(end)[-1] = links_of(start, end, count);
    start = end;
  }
}

void write_container(std::span<const TensorView> items, void* container) {
  write_items(items, container);
  link_items(container, 0, container_size(items));
}

int64_t item_count(const TensorView& container) {
  return container.size() > 0 ? links_before(container.as<std::byte>() + container.size()).number : 0;
}

int64_t item_offset(const TensorView& container, int64_t position) {
  const std::byte* first = container.as<std::byte>();
  return end_of_item(first + container.size(), item_count(container), position) - first;
}

TensorView item_at(const TensorView& container, int64_t position) {
  if (position >= item_count(container)) return {};
  return item_starting_at(container.as<std::byte>() + item_offset(container, position));
}

void for_each_item(const TensorView& container, const std::function<void(const TensorView&)>& visit) {
  const auto require = [](bool condition) {
    if (!condition) fail<InputError>("expected a sequence, optional or map, made by Tensor::container");
  };
  require(container.dtype == DType::container && container.size() % word_bytes == 0);
  std::span<int64_t> words(container.as<int64_t>(), container.size() / word_bytes);
  for (int64_t count = 0; !words.empty(); ++count) {
    const auto* start = reinterpret_cast<const std::byte*>(words.data());
    require(words.size() >= 2 && static_cast<uint64_t>(words[1]) <= words.size() - 2);
    const TensorView item(static_cast<DType>(words[0]), words.subspan(2, words[1]), words.data() + 2 + words[1]);
    words = words.subspan(2 + item.rank());
    require(size_of(item.dtype) > 0 && element_count(item.shape) <= words.size_bytes() / size_of(item.dtype));
    require(data_words(item) + link_words <= std::ssize(words));
    words = words.subspan(data_words(item) + link_words);
    const auto* end = reinterpret_cast<const std::byte*>(words.data());
    require(links_before(end) == links_of(start, end, count));
    visit(item);
  }
}

void for_each_string(const TensorView& tensor, const std::function<void(std::string_view&)>& visit) {
  if (tensor.dtype == DType::string) {
    for (std::string_view& text : std::span(tensor.as<std::string_view>(), tensor.size())) visit(text);
  } else if (tensor.dtype == DType::container) {
    for_each_item(tensor, [&](const TensorView& item) { for_each_string(item, visit); });
  }
}

size_t text_bytes(const TensorView& tensor) {
  size_t total = 0;
  for_each_string(tensor, [&](std::string_view& text) { total += text.size(); });
  return total;
}

std::vector<TensorView> read_container(const TensorView& container) {
  std::vector<TensorView> items;
  for_each_item(container, [&](const TensorView& item) { items.push_back(item); });
  return items;
}

}  // namespace treadle
