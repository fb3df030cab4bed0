#include "commands/find_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <set>

#include "commands/python.h"
#include "commands/settings.h"
#include "treadle/error.h"

namespace treadle::cli {
namespace {

std::string model_in(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const char* name : {"model.onnx", "onnx/model.onnx"}) {
    if (std::filesystem::is_regular_file(folder / name, ignored)) return folder / name;
  }
  std::set<std::string> found;
  for (const std::filesystem::path place : {"", "onnx"}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder / place, ignored)) {
      const std::string ending = ending_of(entry.path());
      if (ending == ".onnx" || ending == ".trdl") found.insert(place / entry.path().filename());
    }
  }
  if (found.size() == 1) return folder / *found.begin();
  if (found.empty()) {
    throw ModelError(ErrorCode::wrong_file_type,
                     fmt::format("the folder {:?} holds no .onnx or .trdl file", folder.string()));
  }
  throw ModelError(fmt::format("the folder {:?} holds several models; name one of them: {:?}", folder.string(),
                               fmt::join(found, ", ")));
}

}  // namespace

std::string find_model(const Arguments& arguments) {
  if (arguments.model.starts_with("hf://")) {
    Json words = Json::array();
    for (const std::string& word : arguments.words) words.push_back(path_for_python(word));
    continue_in_python("a model given as hf://...", "download",
                       {{"model", path_for_python(arguments.model)}, {"words", words}});
  }
  std::error_code ignored;
  return std::filesystem::is_directory(arguments.model, ignored) ? model_in(arguments.model) : arguments.model;
}

}  // namespace treadle::cli
