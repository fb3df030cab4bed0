// Describing a loaded model.
#pragma once

#include "plan/plan.h"
#include "treadle/report.h"

namespace treadle {

ModelReport report_on(const Plan& plan);

}  // namespace treadle
