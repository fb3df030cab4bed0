// Summaries of tensors, and their files.
#pragma once

#include <optional>

#include "commands/terminal.h"
#include "treadle/npy.h"

namespace treadle::cli {

class Summaries {
 public:
  // Writes .npy files unless `folder` is empty. It either prints each summary at once, or collects them as JSON.
  Summaries(const std::filesystem::path& folder, bool prints);

  // A container stands for its items: "name.0", "name.1" and so on.
  void add(const std::string& name, const Tensor& tensor, const std::vector<int64_t>& iterations = {});
  const Json& json() const { return json_; }

 private:
  std::optional<NpyFolder> folder_;
  bool prints_;
  Json json_ = Json::array();
};

}  // namespace treadle::cli
