// Reading and writing a file at once.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace treadle::cli {

// Both throw `Error` with the path and the system's reason.
std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

}  // namespace treadle::cli
