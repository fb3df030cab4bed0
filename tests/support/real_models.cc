#include "support/real_models.h"

#include <cstdlib>

#include "support/folders.h"
#include "support/models.h"

namespace treadle::support {
namespace {

std::optional<std::filesystem::path> if_present(const std::filesystem::path& path) {
  return std::filesystem::is_regular_file(path) ? std::optional(path) : std::nullopt;
}

}  // namespace

std::optional<std::filesystem::path> minilm_path() { return if_present(build_folder() / "minilm.onnx"); }

Tensors minilm_inputs(int64_t batch, int64_t length) {
  Numbers ids(batch * length);
  for (size_t index = 0; index < ids.size(); ++index) ids[index] = static_cast<double>(1000 + 37 * index);
  Numbers mask(ids.size(), 1);
  mask.back() = 0;
  return {{"input_ids", tensor(DType::int64, {batch, length}, ids)},
          {"attention_mask", tensor(DType::int64, {batch, length}, mask)},
          {"token_type_ids", Tensor(DType::int64, {batch, length})}};
}

std::optional<std::filesystem::path> silero_path() {
  const char* shared = std::getenv("TREADLE_SHARED");
  return if_present((shared != nullptr ? shared : source_folder().parent_path() / "shared") / "models/silero_vad.onnx");
}

Tensors silero_inputs(int64_t batch, int64_t sample_rate) {
  return {{"input", random_floats({batch, sample_rate == 16000 ? 576 : 288})},
          {"state", random_floats({2, batch, 128}, 1)},
          {"sr", Tensor::scalar(sample_rate)}};
}

}  // namespace treadle::support
