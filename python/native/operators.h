// Operators that Python functions compute.
#pragma once

#include "text.h"
#include "treadle/extend/operator.h"

namespace treadle::python {

// The definition of a `treadle.operators.Operator`. It may be used and dropped without the GIL.
OpDefinition define_operator(nb::handle custom);

}  // namespace treadle::python
