// What the kernels of layers share. A Conv or a ConvTranspose counts as a layer that has no epilogue.
#pragma once

#include "engine_interface/band_kernel.h"
#include "engine_interface/strided_views.h"
#include "engines/cpu/gemm/gemm.h"
#include "engines/cpu/kernel_table.h"

namespace treadle::cpu {

template <class Plan>
struct LayerArgs {
  const Plan* plan;
  std::byte* workspace;
  void* thread_workspaces;
  void* output;
  const void* x;
  const void* weights;
  const void* bias;
  const float* x_scale;
  const void* x_zero_point;
  const float* weight_scales;
  const void* weight_zero_points;
  // Only as many as the node has are there.
  const void* operands[max_epilogue_operands];
};

// A kernel that takes `LayerArgs`.
class LayerKernel : public Kernel {
 public:
  LayerKernel(const Node& node, InstructionSet set, Requantizes where = Requantizes::in_tail);

  std::string args_format() const final;
  bool may_overwrite(size_t input) const final { return program_.may_overwrite(input); }

 protected:
  // An int32 bias is left to the integer sums.
  template <class Plan>
  Epilogue epilogue(const LayerArgs<Plan>& args) const {
    return program_.bind(has_integer_bias_ ? nullptr : static_cast<const float*>(args.bias), args.operands,
                         args.output);
  }

  // Whether the epilogue can write a result with these pitches. Of the other inputs, only `x` may be a view.
  bool epilogue_takes(const Node& node, const Pitches& pitches) const;

  // The same for a band, which may be empty, of a result with this pitch.
  template <class Plan>
  Epilogue epilogue(const LayerArgs<Plan>& args, const Band& band, int64_t pitch) const {
    Epilogue result = epilogue(args);
    if (band.output != nullptr) result.output = band.output;
    result.pitch = pitch;
    return result;
  }

  template <class Plan>
  IntegerColumns integer_columns(const LayerArgs<Plan>& args, const int32_t* weight_sums) const {
    return {weight_sums, static_cast<const int32_t*>(args.weight_zero_points),
            has_integer_bias_ ? static_cast<const int32_t*>(args.bias) : nullptr, args.weight_scales,
            args.x_scale != nullptr ? *args.x_scale : 1};
  }

  template <class Plan>
  int32_t input_zero_point(const LayerArgs<Plan>& args) const {
    if (args.x_zero_point == nullptr) return 0;
    return input_dtype_ == DType::int8 ? *static_cast<const int8_t*>(args.x_zero_point)
                                       : *static_cast<const uint8_t*>(args.x_zero_point);
  }

  DType input_dtype() const { return input_dtype_; }

 private:
  EpilogueProgram program_;
  DType input_dtype_;
  bool is_layer_;
  bool has_integer_bias_;
};

// Whether a convolution is not transposed, and gives a channels-last image of float32 with two spatial axes.
bool convolves_float_images(const Node& node);

// Whether some kernel can run the layer, once its operands have the storage formats of `weight_formats.h`.
Verdict check_layer(const Node& node);
// The same for a layer as it stands. The input and the result must have these formats, and the operands of the result's
// size the latter. The weights must have `weights`, and their scales and zero points what fits that.
Verdict check_layer_formats(const Node& node, const StorageFormat& input, const StorageFormat& weights,
                            const StorageFormat& output);

}  // namespace treadle::cpu
