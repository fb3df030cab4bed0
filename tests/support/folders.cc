#include "support/folders.h"

namespace treadle::support {

std::filesystem::path build_folder() { return TREADLE_BUILD_FOLDER; }
std::filesystem::path source_folder() { return TREADLE_SOURCE_FOLDER; }

}  // namespace treadle::support
