#include "engines/cpu/elementwise/lowering.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engines/cpu/elementwise/operation.h"
#include "ops/fused/quantize.h"
#include "ops/fused_chain/grouping.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

constexpr std::string_view unary_operators[] = {
    "Abs",        "Acos",  "Acosh",    "Asin",           "Asinh",    "Atan",     "Atanh",
    "BitwiseNot", "Cast",  "Ceil",     "Celu",           "Cos",      "Cosh",     "Dequantize",
    "Elu",        "Erf",   "Exp",      "Expm1",          "Floor",    "Gelu",     "HardSigmoid",
    "HardSwish",  "IsInf", "IsNaN",    "LeakyRelu",      "Log",      "Log1p",    "Mish",
    "Neg",        "Not",   "Quantize", "Reciprocal",     "Relu",     "Round",    "Selu",
    "Sigmoid",    "Sign",  "Sin",      "Sinh",           "Softplus", "Softsign", "Sqrt",
    "Swish",      "Tan",   "Tanh",     "ThresholdedRelu"};
constexpr std::string_view binary_operators[] = {
    "Add",        "And",         "BitShift", "BitwiseAnd", "BitwiseOr",
    "BitwiseXor", "Div",         "Equal",    "Greater",    "GreaterOrEqual",
    "Less",       "LessOrEqual", "Mod",      "Mul",        "Or",
    "PRelu",      "Pow",         "Sub",      "Xor"};
constexpr std::string_view variadic_operators[] = {"Max", "Min", "Sum"};

bool is_among(std::string_view op, std::span<const std::string_view> operators) {
  return std::ranges::find(operators, op) != operators.end();
}

// Values are numbered like a chain's: the inputs, then one for each operation. A refusal is `absent_operand`.
class Lowering {
 public:
  Lowering(std::span<const ChainInput> inputs, InstructionSet set) : inputs_(inputs), set_(set) {
    for (const ChainInput& input : inputs) dtypes_.push_back(input.dtype);
  }

  std::optional<ChainProgram> lower(std::vector<ChainStep> steps, DType result) {
    Integers values;
    while (values.size() < dtypes_.size()) values.push_back(std::ssize(values));
    for (ChainStep& step : steps) {
      for (int64_t& operand : step.operands) operand = operand == absent_operand ? operand : values[operand];
      values.push_back(lower_step(step));
      if (values.back() == absent_operand) return std::nullopt;
    }
    if (dtypes_.back() != result) return std::nullopt;
    auto tables = tabulate(inputs_, dtypes_, operations_, set_);
    join_multiplications_and_additions();
    std::erase_if(operations_, [](const Operation& operation) { return operation.name.empty(); });
    return assign_slots(std::move(tables));
  }

 private:
  int64_t lower_step(const ChainStep& step) {
    const std::string_view op = step.op;
    const Integers& operands = step.operands;
    if (op == "Clip" && !operands.empty() && operands.size() <= 3) return lower_clip(operands);
    if (operands.empty() || std::ranges::count(operands, absent_operand) > 0) return absent_operand;
    if (const ReductionKind* kind = reduction_kind_of(op); kind != nullptr && dtypes_[operands[0]] == DType::float32) {
      return append({kind->op, nullptr}, operands, {});
    }
    if (op == "Where" && operands.size() == 3) return emit(op, operands);
    if (is_among(op, unary_operators) && operands.size() == 1) return lower_unary(op, operands[0], step.attributes);
    if (is_among(op, binary_operators) && operands.size() == 2) {
      return lower_binary(op, operands[0], operands[1], step.attributes);
    }
    if (!is_among(op, variadic_operators)) return absent_operand;
    int64_t total = operands.size() == 1 ? copy(operands[0]) : operands[0];
    for (size_t index = 1; index < operands.size() && total != absent_operand; ++index) {
      total = emit(op == "Sum" ? "Add" : op, {total, operands[index]});
    }
    return total;
  }

  int64_t lower_unary(std::string_view op, int64_t x, const Attributes& attributes) {
    if (op == "Cast") return cast(x, attributes.dtype("to"));
    if (op == "Quantize" || op == "Dequantize") return lower_conversion(op, x, attributes);
    if (op == "Gelu") return emit(attributes.text("approximate") == "tanh" ? "GeluTanh" : "Gelu", {x});
    const auto real = [&](std::string_view name) { return attributes.has(name) ? attributes.real(name) : 0; };
    if (op == "Celu" && !(real("alpha") > 0)) return absent_operand;
    if (op == "IsInf") {
      const auto detects = [&](std::string_view name) { return attributes.flag(name) ? 1.0F : 0.0F; };
      return emit(op, {x}, {.alpha = detects("detect_negative"), .beta = detects("detect_positive")});
    }
    return emit(op, {x}, {.alpha = real("alpha"), .beta = real(op == "Selu" ? "gamma" : "beta")});
  }

  int64_t lower_conversion(std::string_view op, int64_t x, const Attributes& attributes) {
    const DType result = op == "Quantize" ? attributes.dtype("to") : DType::float32;
    const Quantization quantization = Quantization::of(attributes, op == "Quantize" ? result : dtypes_[x]);
    const StepEntry* entry = find(op, dtypes_[x], result);
    if (entry == nullptr || !quantization.is_sound()) return absent_operand;
    return append(*entry, {x}, {.alpha = quantization.scale, .beta = static_cast<float>(quantization.zero_point)});
  }

  int64_t lower_binary(std::string_view op, int64_t a, int64_t b, const Attributes& attributes) {
    if (op == "Greater") return emit("Less", {b, a});
    if (op == "GreaterOrEqual") return emit("LessOrEqual", {b, a});
    if (op == "Mod" && attributes.flag("fmod")) return emit("Remainder", {a, b});
    if (op == "BitShift") return emit(attributes.text("direction") == "LEFT" ? "ShiftLeft" : "ShiftRight", {a, b});
    return op == "Pow" ? lower_power(a, b) : emit(op, {a, b});
  }

  // Squares and roots are rounded otherwise than by `pow`. They are chosen by the exponent's type, since the shapes of
  // a run would make a row's bits depend on the size of the batch.
  int64_t lower_power(int64_t base, int64_t exponent) {
    const Value* given = exponent < std::ssize(inputs_) ? inputs_[exponent].value : nullptr;
    if (dtypes_[base] != DType::float32) {
      // An integer to a power of another kind is computed in doubles, and does not wrap.
      const bool is_product = dtypes_[base] == DType::float64 || dtypes::integers.contains(dtypes_[exponent]);
      return is_product && scalar_of(given) == 2 ? emit("Mul", {base, base}) : emit("Pow", {base, exponent});
    }
    // Only a small integer is sure to be the same as a float.
    if (const std::optional<double> number = scalar_of(given);
        number && dtypes::integers.contains(dtypes_[exponent]) && std::abs(*number) < 0x1p24) {
      exponent = cast(exponent, DType::float32);
    }
    const bool is_one_number = given != nullptr && given->type.has_rank && given->type.size() == 1;
    return emit(is_one_number ? "PowOfOneExponent" : "Pow", {base, exponent});
  }

  int64_t lower_clip(Integers operands) {
    operands.resize(3, absent_operand);
    const bool has_low = operands[1] != absent_operand;
    const bool has_high = operands[2] != absent_operand;
    if (has_low && has_high) return emit("Clip", operands);
    if (has_low) return emit("AtLeast", {operands[0], operands[1]});
    return has_high ? emit("AtMost", {operands[0], operands[2]}) : copy(operands[0]);
  }

  int64_t copy(int64_t x) { return cast(x, dtypes_[x]); }

  int64_t cast(int64_t x, DType to) {
    constexpr DTypeSet castable = dtypes::numbers | DType::boolean;
    if (!castable.contains(dtypes_[x]) || !castable.contains(to)) return absent_operand;
    const StepEntry* entry = find("Cast", dtypes_[x], to);
    // float32 holds every byte, and every int32 that float16 does not take to infinity.
    const bool passes_float32 = size_of(dtypes_[x]) == 1 || dtypes_[x] == DType::int32;
    if (passes_float32 && to == DType::float16) return cast(cast(x, DType::float32), to);
    if (dtypes_[x] == DType::float64 && to == DType::float16) return cast(emit("RoundToOdd", {x}), to);
    return append(entry != nullptr ? *entry : StepEntry{"Cast", cast_singly, dtypes_[x], to}, {x}, {});
  }

  int64_t emit(std::string_view name, const Integers& operands, StepSettings settings = {}) {
    const DType dtype = dtypes_[operands.back()];
    for (size_t index = 0; index < operands.size(); ++index) {
      if (dtypes_[operands[index]] != (name == "Where" && index == 0 ? DType::boolean : dtype)) return absent_operand;
    }
    const StepEntry* entry = find(name, dtype);
    return entry != nullptr ? append(*entry, operands, settings) : absent_operand;
  }

  const StepEntry* find(std::string_view name, DType operand, std::optional<DType> result = {}) const {
    return find_step(set_, name, operand, result);
  }

  int64_t append(const StepEntry& entry, const Integers& operands, StepSettings settings) {
    settings.operand_dtype = entry.operand_dtype;
    settings.result_dtype = entry.result_dtype;
    operations_.push_back({entry.name, entry.function, operands, std::ssize(dtypes_), settings});
    dtypes_.push_back(entry.result_dtype);
    return operations_.back().result;
  }

  Integers count_reads() const {
    Integers reads(dtypes_.size());
    for (const Operation& operation : operations_) {
      for (const int64_t operand : operation.operands) ++reads[operand];
    }
    return reads;
  }

  // The float32 operation of this name that makes an operand which nothing else reads, or null.
  Operation* source_of(const Operation& reader, size_t operand, std::string_view name, const Integers& reads) {
    const int64_t value = reader.operands[operand];
    const int64_t position = value - std::ssize(inputs_);
    const bool fits = position >= 0 && operations_[position].name == name && dtypes_[value] == DType::float32;
    return fits && reads[value] == 1 ? &operations_[position] : nullptr;
  }

  void join_multiplications_and_additions() {
    const Integers reads = count_reads();
    for (Operation& sum : operations_) {
      for (size_t side = 0; side < 2 && sum.name == "Add"; ++side) {
        Operation* product = source_of(sum, side, "Mul", reads);
        if (product == nullptr) continue;
        sum.become(*find("MulAdd", DType::float32),
                   {product->operands[0], product->operands[1], sum.operands[1 - side]});
        product->remove();
      }
    }
  }

  // Temporaries are used again as soon as they are free, so that a tile stays in the L1 cache.
  std::optional<ChainProgram> assign_slots(std::vector<std::shared_ptr<const LookUpTable>> tables) const {
    const size_t input_count = inputs_.size();
    ChainProgram program{.instructions = {}, .slot_count = input_count, .tables = std::move(tables)};
    for (const DType dtype : dtypes_) program.max_element_size = std::max(program.max_element_size, size_of(dtype));
    Integers reads = count_reads();
    std::vector<size_t> slots(dtypes_.size());
    for (size_t input = 0; input < input_count; ++input) slots[input] = input;
    std::vector<size_t> free_slots;
    for (const Operation& operation : operations_) {
      if (&operation != &operations_.back()) {
        if (free_slots.empty()) free_slots.push_back(program.slot_count++);
        slots[operation.result] = free_slots.back();
        free_slots.pop_back();
      }
      Instruction instruction{
          operation.function, {}, slots[operation.result], operation.settings, reduction_kind_of(operation.name)};
      instruction.operands.fill(slots[operation.operands[0]]);
      for (size_t index = 0; index < operation.operands.size(); ++index) {
        const int64_t operand = operation.operands[index];
        instruction.operands[index] = slots[operand];
        if (--reads[operand] == 0 && slots[operand] >= input_count) free_slots.push_back(slots[operand]);
      }
      program.instructions.push_back(instruction);
    }
    if (input_count > max_chain_inputs || program.slot_count > max_chain_slots) return std::nullopt;
    return program;
  }

  std::span<const ChainInput> inputs_;
  InstructionSet set_;
  std::vector<DType> dtypes_;
  std::vector<Operation> operations_;
};

}  // namespace

const StepEntry* find_step(InstructionSet set, std::string_view name, DType operand, std::optional<DType> result) {
  for (const std::span<const StepEntry> entries :
       {vector_steps(set), quantization_steps(set), plain_steps(set), fallback_steps()}) {
    for (const StepEntry& entry : entries) {
      if (entry.operand_dtype != operand || entry.name != name) continue;
      if (!result || entry.result_dtype == *result) return &entry;
    }
  }
  return nullptr;
}

std::vector<std::string_view> chain_operators() {
  std::vector<std::string_view> operators = {"Clip", "Where"};
  operators.insert(operators.end(), std::begin(unary_operators), std::end(unary_operators));
  operators.insert(operators.end(), std::begin(binary_operators), std::end(binary_operators));
  operators.insert(operators.end(), std::begin(variadic_operators), std::end(variadic_operators));
  return operators;
}

DTypeSet chain_dtypes(std::string_view op) {
  if (op == "Cast" || op == "Dequantize") return dtypes::numbers | DType::boolean;
  if (op == "Quantize") return DType::float32;
  if (op == "Where") return DType::boolean;
  // These operators run as steps of another name.
  constexpr std::pair<std::string_view, std::string_view> aliases[] = {{"Greater", "Less"},
                                                                       {"GreaterOrEqual", "LessOrEqual"},
                                                                       {"Sum", "Add"},
                                                                       {"Mod", "Remainder"},
                                                                       {"BitShift", "ShiftLeft"}};
  const auto* alias = std::ranges::find_if(aliases, [&](const auto& pair) { return pair.first == op; });
  const std::string_view step = alias != std::end(aliases) ? alias->second : op;
  constexpr InstructionSet any_set = InstructionSet::baseline;
  DTypeSet found;
  for (const std::span<const StepEntry> entries : {vector_steps(any_set), plain_steps(any_set), fallback_steps()}) {
    for (const StepEntry& entry : entries) {
      if (entry.name == step) found = found | entry.operand_dtype;
    }
  }
  // Squares of these are products.
  return op == "Pow" ? found | dtypes::indices : found;
}

bool can_be_chain_step(const Node& node) {
  // These can fail, and the error must name the right node.
  if ((node.op() == "Div" || node.op() == "Mod") && node.output()->type.dtype != DType::float32) return false;
  return node.definition().is_elementwise && lower_chain(node, InstructionSet::baseline).has_value();
}

std::optional<ChainProgram> lower_chain(const Node& node, InstructionSet set) {
  std::vector<ChainInput> inputs;
  for (const Value* input : node.inputs())
    inputs.push_back({input != nullptr ? input->type.dtype : DType::undefined, input});
  return lower_steps(inputs, steps_of(node), node.output()->type.dtype, set);
}

std::optional<ChainProgram> lower_steps(std::span<const ChainInput> inputs, std::vector<ChainStep> steps, DType result,
                                        InstructionSet set) {
  return Lowering(inputs, set).lower(std::move(steps), result);
}

}  // namespace treadle::cpu
