// The operators that the engine's optimiser makes, and its steps in their order.
#pragma once

#include <array>

#include "treadle/extend/graph.h"

namespace treadle::cuda {

// Both take x, weights, bias and residual, and compute product(x, weights) + bias + residual, then their activation.
inline constexpr const char* linear_operator = "Linear";
inline constexpr const char* convolution_operator = "FusedConv";
// A copy into another storage format.
inline constexpr const char* relayout_operator = "Reformat";

// Where no kernel takes one of these, the engine takes it apart. Otherwise a CPU engine would get it whole.
inline constexpr std::array decomposed_operators = {"BatchNormalization",
                                                    "DotProductAttention",
                                                    "FusedConv",
                                                    "GeGLU",
                                                    "Gemm",
                                                    "GroupNormalization",
                                                    "InstanceNormalization",
                                                    "LayerNormalization",
                                                    "Linear",
                                                    "RMSNormalization",
                                                    "RotaryEmbedding",
                                                    "Sum",
                                                    "SwiGLU"};
bool is_decomposed(const Node& node);

// Gives matrix products and convolutions their fused forms.
void form_products(Graph& partition);
void decompose_without_kernels(Graph& partition);
void fuse_epilogues(Graph& partition);
// Makes one product of the three that project an attention's queries, keys and values.
void join_projections(Graph& partition);
void fuse_elements(Graph& partition);
// Keeps images channels last from one convolution to the next.
void choose_layouts(Graph& partition);

}  // namespace treadle::cuda
