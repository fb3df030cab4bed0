#include "compat/user_cache.h"

#include <strings.h>

#include <algorithm>
#include <cstdlib>

#include "compat/failure.h"

namespace treadle::ort {
namespace {

std::filesystem::path user_cache_folder() {
  const std::string chosen = environment_variable("TREADLE_CACHE");
  if (!chosen.empty()) return chosen == "0" || strcasecmp(chosen.c_str(), "off") == 0 ? "" : chosen;
  const std::filesystem::path caches = environment_variable("XDG_CACHE_HOME");
  if (!caches.empty()) return caches / "treadle/compiled";
  const std::filesystem::path home = environment_variable("HOME");
  return home.empty() ? "" : home / ".cache/treadle/compiled";
}

}  // namespace

std::string environment_variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

bool is_cache_chosen() { return !environment_variable("TREADLE_CACHE").empty(); }

CacheOptions user_cache() {
  CacheOptions cache{user_cache_folder()};
  const std::string megabytes = environment_variable("TREADLE_CACHE_MB");
  if (megabytes.find_first_not_of("0123456789") != std::string::npos)
    throw ModelError("TREADLE_CACHE_MB must be a whole number of megabytes, not " + in_quotes(megabytes));
  if (!megabytes.empty()) cache.max_bytes = std::min(std::strtoull(megabytes.c_str(), nullptr, 10), 1ULL << 43) << 20;
  return cache;
}

}  // namespace treadle::ort
