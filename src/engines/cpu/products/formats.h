// The storage formats that the kernels of products read.
#pragma once

#include "treadle/extend/graph.h"

namespace treadle::cpu {

bool is_channels_last(const Value& value);
bool is_linear(const Node& node);
// Whether those of a linear layer are [columns, depth].
bool has_transposed_weights(const Node& node);
bool is_convolution(const Node& node);
bool is_transposed_convolution(const Node& node);
// Whether each output channel of a convolution reads one input channel of its own.
bool is_depthwise(const Node& node);

// The weights, and the scales and zero points of their blocks.
bool is_packed_input(const Node& node, size_t index);
// The format in which a linear layer or a convolution reads its weights in place: panels of 16 output channels, in
// which a convolution's taps come before its input channels. Plain if there is none, since groups would share a panel.
StorageFormat packed_format(const Node& node);

}  // namespace treadle::cpu
