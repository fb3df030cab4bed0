// The cpu engine's own graph passes. `cpu_engine.cc` runs them among the shared ones.
#pragma once

#include "treadle/extend/graph.h"

namespace treadle::cpu {

// Whether a node with float16 or bfloat16 inputs has a kernel once the first stage has made it float32.
bool has_kernel_once_widened(const Node& node);

// Makes float16 and bfloat16 nodes compute in float32. Large weights of MatMul and Gemm keep their type, behind a Cast.
void widen_float16(Graph& partition);
// Turns products with one-hot rows into gathers.
void gather_one_hot_products(Graph& partition);
// Turns gathers and scatters with an expanded index into those of whole runs or those that broadcast it, and many
// Gathers of one slice into a Split.
void index_whole_runs(Graph& partition);
// Turns channel shuffles, and the Slices after them, into Gathers.
void gather_shuffled_channels(Graph& partition);
// Lets a look-up read the packed weights of a linear layer that has the same table.
void share_tied_tables(Graph& partition);
// Makes a transposed convolution of a signal to few channels a plain one.
void convolve_phases_together(Graph& partition);
// Convolves coarse images before they are upsampled, rather than after.
void convolve_before_upsampling(Graph& partition);
// Marks the weights of LSTM, GRU and RNN for packing.
void pack_recurrent_weights(Graph& partition);
// The same for the experts of a mixture.
void pack_expert_weights(Graph& partition);
// Joins sums with the squaring before them.
void fuse_sums_of_squares(Graph& partition);
// Joins what element-wise operators remain into chains.
void fuse_elements(Graph& partition);
// Joins reductions along the axis that is stored innermost with the element-wise work around them.
void fuse_row_formulas(Graph& partition);

}  // namespace treadle::cpu
