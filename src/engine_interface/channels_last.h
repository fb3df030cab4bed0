// The storage format of images.
#pragma once

#include "treadle/extend/graph.h"

namespace treadle {

inline bool is_channels_last(const Value& value) {
  return value.type.rank() >= 3 && value.format == StorageFormat::channels_last(value.type.rank());
}

}  // namespace treadle
