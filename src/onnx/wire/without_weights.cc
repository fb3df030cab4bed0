// The field numbers are those of onnx.proto.
#include "onnx/wire/without_weights.h"

#include <algorithm>
#include <vector>

#include "base/platform/pages.h"
#include "onnx/wire/fields.h"
#include "onnx/wire/import_limits.h"

namespace treadle::onnx {
namespace {

// The file is read in blocks of this size, and no smaller field is looked into.
constexpr size_t read_block_bytes = size_t{16} << 10;
// A key and a length are two varints.
constexpr size_t max_field_head_bytes = 20;

// What a field holds. `other` has no weights in it.
enum class Content : uint8_t { model, function, graph, node, attribute, tensor, elements, other };

Content content_of(Content message, uint32_t field) {
  using enum Content;
  switch (message) {
    case model: return field == 7 ? graph : field == 25 ? function : other;
    case function: return field == 7 ? node : other;
    case graph: return field == 1 ? node : field == 5 ? tensor : other;
    case node: return field == 5 ? attribute : other;
    case attribute: return field == 5 ? tensor : field == 6 ? graph : other;
    case tensor: return (field >= 4 && field <= 7) || (field >= 9 && field <= 11) ? elements : other;
    default: return other;
  }
}

// Pages that are filled from the file as they are asked for.
class SparseCopy {
 public:
  SparseCopy(const InputFile& file, char* pages)
      : file_(file), pages_(pages), is_read_(file.size() / read_block_bytes + 1) {}

  void fetch(std::string_view part) {
    const size_t start = part.data() - pages_;
    for (size_t block = start / read_block_bytes; block * read_block_bytes < start + part.size(); ++block) {
      if (is_read_[block]) continue;
      const size_t offset = block * read_block_bytes;
      const std::span target(pages_ + offset, std::min(read_block_bytes, file_.size() - offset));
      file_.read(offset, std::as_writable_bytes(target));
      is_read_[block] = true;
    }
  }

  // `depth` counts the graphs around the message. Past the limit, it is for `read_model` to refuse them.
  void fetch_without_weights(std::string_view message, Content content, int depth) {
    if (content == Content::elements) return;
    if (content == Content::other || message.size() <= read_block_bytes || depth > max_nesting) return fetch(message);
    for (Fields field(message); !field.rest().empty();) {
      fetch(field.rest().substr(0, max_field_head_bytes));
      field.next();
      if (!field.has_bytes()) continue;
      fetch_without_weights(field.bytes(), content_of(content, field.number()),
                            depth + (content == Content::graph ? 1 : 0));
    }
  }

 private:
  const InputFile& file_;
  char* pages_;
  std::vector<bool> is_read_;
};

}  // namespace

SharedBytes read_without_weights(const InputFile& file) {
  const size_t size = file.size();
  std::byte* pages = size > read_block_bytes ? map_pages(size) : nullptr;
  if (pages == nullptr) return {read_file(file)};
  const std::shared_ptr<std::byte> owner(pages, [size](std::byte* start) { unmap_pages(start, size); });
  auto* text = reinterpret_cast<char*>(pages);
  try {
    SparseCopy(file, text).fetch_without_weights({text, size}, Content::model, 0);
  } catch (const DamagedMessage&) {
    // Only the whole file shows what it is instead.
    return {read_file(file)};
  }
  file.require_unchanged();
  return {{pages, size}, owner};
}

}  // namespace treadle::onnx
