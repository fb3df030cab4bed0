// Saving what a failed kernel was given.
#pragma once

#include <functional>

#include "treadle/session.h"

namespace treadle {

// Calls `run` with an observer added to the options. If a kernel fails, the error says where its dump is, or why there
// is none. The plan must preserve inputs.
void run_with_exception_dump(const SessionOptions& settings, const RunOptions& options,
                             const std::function<void(const RunOptions&)>& run);

}  // namespace treadle
