#include "engines/cpu/gemm/epilogue.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "ops/fused/quantize.h"

namespace treadle::cpu {
namespace {

// The tail's temporaries are on the stack, and stay in the first-level cache.
constexpr int64_t chunk_elements = 512;
constexpr size_t max_temporaries = 8;
constexpr int64_t product_size = sizeof(float);

// The steps after the head, which read its result as the product.
std::vector<ChainStep> steps_after(const Layer& layer, size_t head_steps) {
  std::vector<ChainStep> steps(layer.steps.begin() + static_cast<int64_t>(head_steps), layer.steps.end());
  const auto head_result = static_cast<int64_t>(layer.operands.size() + head_steps);
  for (ChainStep& step : steps) {
    for (int64_t& number : step.operands) {
      if (number > std::ssize(layer.operands))
        number = number <= head_result ? 0 : number - static_cast<int64_t>(head_steps);
    }
  }
  return steps;
}

// The first step, if it only rounds an integer layer's product to 8 bits, and no other step reads that product.
Requantization requantization_of(const Layer& layer) {
  const auto reads_product = [](const ChainStep& step) { return std::ranges::count(step.operands, 0) > 0; };
  if (!layer.is_integer() || layer.product_dtype() != DType::float32 || layer.steps.empty()) return {};
  const ChainStep& step = layer.steps.front();
  if (step.op != "Quantize" || step.operands != Integers{0} || std::ranges::count_if(layer.steps, reads_product) > 1)
    return {};
  const Quantization quantization = Quantization::of(step.attributes, step.attributes.dtype("to"));
  const bool fits = (quantization.dtype == DType::int8 || quantization.dtype == DType::uint8) &&
                    quantization.scale == 1 && quantization.is_sound();
  return fits ? Requantization{quantization.dtype, quantization.zero_point} : Requantization();
}

std::vector<std::byte> repeat_columns(const Tensor& list) {
  const auto* first = static_cast<const std::byte*>(list.data());
  std::vector<std::byte> repeated;
  for (int64_t left = 1 + divide_up(chunk_elements, std::max<int64_t>(list.size(), 1)); left > 0; --left) {
    repeated.insert(repeated.end(), first, first + list.size() * size_of(list.dtype()));
  }
  return repeated;
}

}  // namespace

std::optional<EpilogueProgram> EpilogueProgram::of(const Node& node, InstructionSet set, Requantizes where) {
  EpilogueProgram program;
  if (!is_layer(node)) return program;
  const Layer layer = Layer::of(node);
  program.output_size_ = static_cast<int64_t>(size_of(node.output()->type.dtype));
  program.head_ = epilogue_head(node);
  if (where == Requantizes::in_registers && program.output_size_ == 1)
    program.requantization_ = requantization_of(layer);
  const DType requantized = program.requantization_.dtype;
  if (requantized != DType::undefined) {
    program.head_.steps = 1;
    program.head_size_ = 1;
  }
  const DType head_dtype = requantized != DType::undefined ? requantized : layer.product_dtype();
  const bool is_staged = program.output_size_ != program.head_size_;
  // Kernels find the residual at the offsets of their results, which staged ones do not have.
  if (is_staged && program.head_.residual != 0) program.head_ = {};
  // Sums of floats are gathered in the output, slice by slice.
  if (layer.operands.size() > max_epilogue_operands || (is_staged && !layer.is_integer())) return std::nullopt;
  if (program.head_.steps == layer.steps.size()) {
    return node.output()->type.dtype == head_dtype ? std::optional(program) : std::nullopt;
  }
  return program.lower_tail(layer, node, head_dtype, set) ? std::optional(program) : std::nullopt;
}

bool EpilogueProgram::lower_tail(const Layer& layer, const Node& node, DType head_dtype, InstructionSet set) {
  std::vector<ChainInput> inputs{{head_dtype, nullptr}};
  for (const Value* operand : layer.operands) inputs.push_back({operand->type.dtype, operand});
  std::optional<ChainProgram> tail =
      lower_steps(inputs, steps_after(layer, head_.steps), node.output()->type.dtype, set);
  if (!tail || tail->max_element_size > product_size || tail->slot_count > inputs.size() + max_temporaries)
    return false;
  tail_ = std::move(*tail);
  for (const Value* value : layer.operands) {
    Operand operand{spread_of(node, layer_input::first_operand + operands_.size()),
                    static_cast<int64_t>(size_of(value->type.dtype))};
    if (operand.spread == Spread::per_column) {
      columns_ = value->type.size().value();
      if (value->is_constant()) operand.repeated = repeat_columns(value->constant());
      ends_chunks_at_rows_ |= !value->is_constant();
    }
    operands_.push_back(std::move(operand));
  }
  for (const Instruction& instruction : tail_.instructions) {
    if (instruction.function == nullptr) return false;
    scalars_.push_back(0);
    for (size_t index = 0; index < max_step_operands; ++index) {
      const size_t slot = instruction.operands[index];
      if (slot == 0 || slot > operands_.size()) continue;
      operands_[slot - 1].is_read = true;
      if (operands_[slot - 1].spread == Spread::scalar) scalars_.back() |= 1U << index;
      tail_reads_residual_ |= layer_input::first_operand + slot - 1 == head_.residual;
    }
  }
  return true;
}

Epilogue EpilogueProgram::bind(const float* bias, const void* const* operands, void* output) const {
  const void* residual = head_.residual != 0 ? operands[head_.residual - layer_input::first_operand] : nullptr;
  return {bias,
          static_cast<const float*>(residual),
          output,
          head_.activation,
          requantization_,
          tail_.instructions.empty() ? nullptr : this,
          operands,
          output_size_ != head_size_};
}

bool EpilogueProgram::has_full_tail_operand() const {
  return std::ranges::any_of(operands_, [](const Operand& one) { return one.is_read && one.spread == Spread::full; });
}

void EpilogueProgram::run(const Epilogue& call, int64_t offset, int64_t count, const void* products) const {
  alignas(buffer_alignment) std::byte temporaries[max_temporaries][chunk_elements * product_size];
  const void* slots[1 + max_epilogue_operands + max_temporaries];
  const size_t first_temporary = 1 + operands_.size();
  const int64_t max_chunk = tail_.instructions.size() == 1 && columns_ == 0 ? count : chunk_elements;
  for (int64_t chunk = 0; count > 0; count -= chunk, offset += chunk) {
    const int64_t column = columns_ != 0 ? offset % (call.pitch != 0 ? call.pitch : columns_) : 0;
    chunk = std::min({count, max_chunk, ends_chunks_at_rows_ ? columns_ - column : count});
    slots[0] = std::exchange(products, static_cast<const std::byte*>(products) + chunk * head_size_);
    for (size_t index = 0; index < operands_.size(); ++index) {
      const Operand& operand = operands_[index];
      const auto* first =
          operand.repeated.empty() ? static_cast<const std::byte*>(call.operands[index]) : operand.repeated.data();
      const int64_t position = operand.spread == Spread::full         ? offset
                               : operand.spread == Spread::per_column ? column
                                                                      : 0;
      slots[1 + index] = first + position * operand.element_size;
    }
    for (size_t index = 0; index < scalars_.size(); ++index) {
      const Instruction& instruction = tail_.instructions[index];
      const auto& [a, b, c] = instruction.operands;
      void* result = index + 1 == scalars_.size() ? static_cast<std::byte*>(call.output) + offset * output_size_
                                                  : temporaries[instruction.result - first_temporary];
      instruction.function({{slots[a], slots[b], slots[c]}, result, chunk, scalars_[index], instruction.settings});
      slots[instruction.result] = result;
    }
  }
}

void Epilogue::finish(int64_t offset, int64_t count, const void* staged) const {
  if (tail != nullptr)
    tail->run(*this, offset, count,
              staged != nullptr ? staged : static_cast<std::byte*>(output) + offset * tail->head_size_);
}

void Epilogue::finish_rows(std::span<const int64_t> offsets, int64_t shift, int64_t columns, const void* staged) const {
  for (size_t row = 0, end = 0; row < offsets.size() && tail != nullptr; row = end) {
    // Rows that follow one another are taken as one, so that narrow ones fill the vectors.
    for (end = row + 1; end < offsets.size() && offsets[end] == offsets[end - 1] + columns;) ++end;
    finish(offsets[row] + shift, static_cast<int64_t>(end - row) * columns,
           staged != nullptr ? static_cast<const float*>(staged) + row * columns : nullptr);
  }
}

}  // namespace treadle::cpu
