// The storage formats in which the kernels of layers read their operands.
//
// Images are channels last, and all else of a linear layer is plain. Weights are in `panel_format`, or a convolution's
// in `winograd::format`. Direct convolution also reads plain weights, and plain images if it multiplies floats.
// Integer layers need constant weights and constant weight zero points.
#pragma once

#include "engine_interface/channels_last.h"
#include "treadle/extend/graph.h"

namespace treadle::cpu {

// The origin shape, which must be static.
Shape weight_shape(const Node& layer);
// These take a layer, a Conv or a ConvTranspose.
bool is_transposed_convolution(const Node& node);
// Whether the weights are int8 or int16, with lists of scales.
bool has_integer_weights(const Node& node);
bool has_quantized_rows(const Node& node);
// Whether each output channel of a convolution reads one input channel of its own.
bool is_depthwise(const Node& node);
// Whether a group has so few filters that a vector holds whole groups.
bool is_narrow_group(int64_t channels, int64_t filters);
// Whether it is depthwise, or has narrow groups of float32.
bool has_narrow_groups(const Node& node);

// Panels of 16 columns, in which a convolution's taps come before its input channels, and integers are in words
// along the depth. The scales and zero points of weights in blocks have it too. Plain if groups that are not narrow
// would share a panel.
StorageFormat panel_format(const Node& node);

// Whether a Winograd kernel can run a convolution with its weights in this form.
bool fits_winograd(const Node& layer, StorageFormat::Transform transform);

// The best format for a constant input of a layer, whose data must be plain, and whose types must be inferred.
StorageFormat packed_format(const Node& layer, size_t input);

}  // namespace treadle::cpu
