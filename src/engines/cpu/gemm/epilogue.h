// What follows a layer's product. Its head, a residual and a cheap activation, is applied to sums in registers. Its
// tail is the rest of the chain, and runs on results that are still in the cache.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engines/cpu/elementwise/lowering.h"
#include "engines/cpu/gemm/micro_kernel.h"
#include "treadle/extend/layer.h"

namespace treadle::cpu {

inline constexpr size_t max_epilogue_operands = 8;
inline constexpr size_t max_epilogue_steps = 16;

class EpilogueProgram;

// Whether a kernel's head can also be a requantisation, which an 8-bit result then needs no staging for.
enum class Requantizes : uint8_t { in_tail, in_registers };

// An epilogue with the addresses of one launch. Offsets count elements of the output, and of operands of its size.
struct Epilogue {
  // One for each column, or null.
  const float* bias = nullptr;
  // Laid out like the output, and may be the output; or null.
  const float* residual = nullptr;
  void* output = nullptr;
  Activation activation = {};
  Requantization requantization = {};
  // Null if there is no tail.
  const EpilogueProgram* tail = nullptr;
  const void* const* operands = nullptr;
  // Whether the output's elements are narrower than the head's results, which then go to a buffer of the caller's.
  bool is_staged = false;
  // It is not 0 if all those are strided views. The results of one call of `finish` then lie in one row.
  int64_t pitch = 0;

  // Runs the tail on `count` results from `offset` on. They lie at `staged`, or else in the output.
  void finish(int64_t offset, int64_t count, const void* staged = nullptr) const;
  // The same for `columns` results at each offset plus `shift`. Staged rows follow one another.
  void finish_rows(std::span<const int64_t> offsets, int64_t shift, int64_t columns,
                   const void* staged = nullptr) const;
};

class EpilogueProgram {
 public:
  // Gives nothing if some step cannot run here. A node that is no layer has an empty epilogue.
  static std::optional<EpilogueProgram> of(const Node& node, InstructionSet set,
                                           Requantizes where = Requantizes::in_tail);

  Epilogue bind(const float* bias, const void* const* operands, void* output) const;
  bool may_overwrite(size_t input) const { return input != 0 && input == head_.residual && !tail_reads_residual_; }
  // Whether the tail reads a tensor of the output's size.
  bool has_full_tail_operand() const;
  bool has_tail() const { return !tail_.instructions.empty(); }

 private:
  friend struct Epilogue;

  struct Operand {
    Spread spread;
    int64_t element_size;
    bool is_read = false;
    // A constant with a number for each column, repeated so that a chunk may start in any column and span rows.
    std::vector<std::byte> repeated = {};
  };

  bool lower_tail(const Layer& layer, const Node& node, DType head_dtype, InstructionSet set);
  void run(const Epilogue& call, int64_t offset, int64_t count, const void* products) const;

  EpilogueHead head_;
  Requantization requantization_;
  ChainProgram tail_;
  std::vector<Operand> operands_;
  // For each instruction, a bit for each operand that is one number.
  std::vector<uint32_t> scalars_;
  // Of the product, if some operand varies along them.
  int64_t columns_ = 0;
  // The bytes of an element after the head, and after the tail.
  int64_t head_size_ = sizeof(float);
  int64_t output_size_ = sizeof(float);
  bool ends_chunks_at_rows_ = false;
  bool tail_reads_residual_ = false;
};

}  // namespace treadle::cpu
