// The user's own compile cache, as the environment describes it.
#pragma once

#include "treadle/model.h"

namespace treadle::ort {

// The folder is empty if TREADLE_CACHE is "off". Throws `ModelError` if TREADLE_CACHE_MB is no number.
CacheOptions user_cache();

// Whether the user has set TREADLE_CACHE, and so knows that compiled models are written to a folder.
bool is_cache_chosen();

// Empty if the variable is not set, or if the process has more privileges than its caller, who chose the variables.
std::string environment_variable(const char* name);

}  // namespace treadle::ort
