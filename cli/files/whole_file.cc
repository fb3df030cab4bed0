#include "files/whole_file.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "treadle/error.h"

namespace treadle::cli {

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string contents;
  std::array<char, 65536> block;
  while (file.read(block.data(), block.size()) || file.gcount() > 0) contents.append(block.data(), file.gcount());
  if (!file.eof()) throw Error(fmt::format("cannot read {:?}: {}", path.string(), std::strerror(errno)));
  return contents;
}

void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts) {
  std::ofstream file(path, std::ios::binary);
  for (const std::string_view part : parts) file << part;
  file.close();
  if (!file) throw Error(fmt::format("cannot write {:?}: {}", path.string(), std::strerror(errno)));
}

}  // namespace treadle::cli
