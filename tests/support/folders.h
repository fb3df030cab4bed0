// Where the tests find files.
#pragma once

#include <filesystem>

namespace treadle::support {

std::filesystem::path build_folder();
std::filesystem::path source_folder();

}  // namespace treadle::support
