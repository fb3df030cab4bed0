// A node's attributes as Python values.
#pragma once

#include "text.h"
#include "treadle/extend/operator.h"

namespace treadle::python {

// `value` is what `treadle.values.as_attribute` gives: a number, a string, a list of one of those, or an array. If
// `definition` declares the attribute, integers may stand for floats.
Attribute to_attribute(const std::string& name, nb::handle value, const OpDefinition& definition);

nb::dict to_dict(const Attributes& attributes);

}  // namespace treadle::python
