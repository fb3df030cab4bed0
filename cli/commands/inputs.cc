#include "commands/inputs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <random>
#include <set>

#include "commands/input_files.h"
#include "commands/settings.h"
#include "commands/terminal.h"
#include "treadle/error.h"
#include "treadle/extend/dtype_set.h"
#include "treadle/extend/tensor_view.h"

namespace treadle::cli {
namespace {

constexpr size_t max_inputs_named = 6;
// The sizes of a sentence in tokens, of a frame of sound in samples, and of an image's side in pixels.
constexpr int64_t usual_length = 32;
constexpr int64_t usual_samples = 512;
constexpr int64_t usual_side = 224;

// By a dimension's name, or by "INPUT[AXIS]".
using Sizes = std::map<std::string, int64_t>;

std::string axis_key(const ValueInfo& input, size_t axis) { return fmt::format("{}[{}]", input.name, axis); }

template <class Visit>
void for_each_free_dimension(const Model& model, const Visit& visit) {
  for (const ValueInfo& input : model.inputs()) {
    for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      if ((*input.shape)[axis].size < 0) visit(input, axis, (*input.shape)[axis].name);
    }
  }
}

Sizes asked_sizes(const Model& model, const Arguments& arguments) {
  std::set<std::string> keys;
  std::set<std::string> shown;
  for_each_free_dimension(model, [&](const ValueInfo& input, size_t axis, const std::string& name) {
    keys.insert({name, axis_key(input, axis)});
    shown.insert(fmt::format("{:?}", name.empty() ? axis_key(input, axis) : name));
  });
  Sizes sizes;
  for (const std::string& text : arguments.dims) {
    const Setting setting = parse_setting(text, FreeText::key, "--dim NAME=N");
    const std::optional<Range> size = parse_range(setting.key, setting.value);
    if (!size || size->min != size->max)
      throw UsageError(fmt::format("cannot read {:?}; write it as --dim NAME=N", text));
    if (!keys.contains(setting.key)) {
      throw UsageError(fmt::format("the model has no free dimension {:?}; it has {}", setting.key,
                                   shown.empty() ? "none" : fmt::to_string(fmt::join(shown, ", "))));
    }
    sizes[setting.key] = size->min;
  }
  return sizes;
}

bool mentions(std::string_view name, std::string_view word) { return name.find(word) != std::string_view::npos; }

// Exporters name dimensions like "past_length + length", or "total_length" for that same sum. A term that no input has
// is the length of an empty state.
std::optional<int64_t> sum_named(std::string_view name, const Sizes& sizes) {
  constexpr std::string_view plus = " + ";
  constexpr std::string_view total = "total_";
  if (name.starts_with(total) && !mentions(name, plus)) {
    const std::string length(name.substr(total.size()));
    return sizes.contains(length) ? sum_named(fmt::format("past_{0} + {0}", length), sizes) : std::nullopt;
  }
  if (!mentions(name, plus)) return std::nullopt;
  int64_t sum = 0;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + plus.size()) {
    end = name.find(plus, start);
    const std::string term(name.substr(start, end - start));
    const auto known = sizes.find(term);
    const int64_t size = known != sizes.end() ? known->second : parse_range("", term).value_or(Range()).min;
    if (__builtin_add_overflow(sum, size, &sum)) return std::nullopt;
  }
  return sum;
}

// One item of a usual size. A decoder that is fed its past makes one step after a past of the usual length.
int64_t usual_size(const ValueInfo& input, size_t axis, bool has_past) {
  const std::vector<Dimension>& shape = *input.shape;
  const std::string& name = shape[axis].name;
  if (has_past) return mentions(name, "past") ? usual_length : 1;
  if (mentions(name, "batch")) return 1;
  if (axis == 0) return mentions(name, "seq") || mentions(name, "length") ? usual_length : 1;
  if (shape.size() == 2 && dtypes::floats.contains(input.dtype)) return usual_samples;
  if (shape.size() != 4) return usual_length;
  const bool is_channels_last = shape[3].size > 0 && shape[3].size <= 4;
  return axis == 1 && !is_channels_last ? 3 : usual_side;
}

// Earlier sources win, since `emplace` replaces nothing.
Sizes choose_sizes(const Model& model, const Arguments& arguments, const Tensors& given) {
  Sizes sizes = asked_sizes(model, arguments);
  bool has_past = false;
  for_each_free_dimension(model, [&](const ValueInfo& input, size_t axis, const std::string& name) {
    const auto file = given.find(input.name);
    const auto asked = sizes.find(axis_key(input, axis));
    has_past = has_past || mentions(name, "past");
    if (name.empty()) return;
    if (asked != sizes.end()) sizes.emplace(name, asked->second);
    if (file != given.end() && axis < file->second.shape().size()) sizes.emplace(name, file->second.shape()[axis]);
  });
  const Sizes chosen = sizes;
  std::map<std::string, Range> ranges;
  for (const std::string& line : model.report().ranges) {
    const size_t colon = line.rfind(':');
    if (const auto range = parse_range("", line.substr(colon + 1))) ranges.emplace(line.substr(0, colon), *range);
  }
  Sizes terms;
  for_each_free_dimension(model, [&](const ValueInfo& input, size_t axis, const std::string& name) {
    int64_t size = usual_size(input, axis, has_past);
    for (const std::string& key : {name, axis_key(input, axis)}) {
      if (ranges.contains(key)) size = std::clamp(size, ranges.at(key).min, ranges.at(key).max);
    }
    const std::string key = name.empty() ? axis_key(input, axis) : name;
    terms[key] = sizes.emplace(key, size).first->second;
  });
  for (const auto& [name, size] : terms) {
    if (!chosen.contains(name)) sizes[name] = sum_named(name, terms).value_or(size);
  }
  return sizes;
}

std::map<std::string, double> asked_fills(const Model& model, const Arguments& arguments, const Tensors& given) {
  std::map<std::string, double> fills;
  for (const std::string& text : arguments.fills) {
    const Setting setting = parse_setting(text, FreeText::key, "--fill NAME=NUMBER");
    const char* end = setting.value.data() + setting.value.size();
    const std::from_chars_result read = std::from_chars(setting.value.data(), end, fills[setting.key]);
    if (read.ec != std::errc() || read.ptr != end)
      throw UsageError(fmt::format("cannot read {:?}; write it as --fill NAME=NUMBER", text));
    const auto input = std::ranges::find(model.inputs(), setting.key, &ValueInfo::name);
    if (input == model.inputs().end() || input->kind != ValueKind::tensor ||
        !dtypes::convertible.contains(input->dtype))
      throw UsageError(fmt::format("the model has no input {:?} that is a tensor of numbers", setting.key));
    if (given.contains(setting.key))
      throw UsageError(fmt::format("input {:?} has both a file and --fill", setting.key));
  }
  return fills;
}

Tensor make_up(const ValueInfo& input, const Sizes& sizes, std::optional<double> fill, std::mt19937& random) {
  if (input.kind == ValueKind::optional || input.kind == ValueKind::optional_sequence) return Tensor::container({});
  if (!input.shape) {
    throw InputError(
        fmt::format("cannot make up input {:?}, which has no declared shape; give it with --input", input.name));
  }
  Shape shape;
  for (const Dimension& dimension : *input.shape) {
    auto size = sizes.find(axis_key(input, shape.size()));
    if (size == sizes.end()) size = sizes.find(dimension.name);
    shape.push_back(dimension.size >= 0 ? dimension.size : size != sizes.end() ? size->second : 1);
  }
  Tensor tensor(input.dtype, shape);
  if (!dtypes::convertible.contains(input.dtype)) return tensor;
  std::vector<double> values(tensor.size(), fill.value_or(1));
  if (!fill && (dtypes::floats | dtypes::narrow_floats).contains(input.dtype)) {
    std::uniform_real_distribution<float> noise(-1, 1);
    for (double& value : values) value = noise(random);
  }
  write_from(values, tensor);
  return tensor;
}

std::string shortened(std::vector<std::string> items, std::string_view separator) {
  if (items.size() > max_inputs_named) {
    items[max_inputs_named] = fmt::format("and {} more", items.size() - max_inputs_named);
    items.resize(max_inputs_named + 1);
  }
  return fmt::to_string(fmt::join(items, separator));
}

// Adds the option that would give each free dimension of an input the size that it has.
void list_dim_options(const ValueInfo& input, const Shape& shape, std::vector<std::string>& options) {
  for (size_t axis = 0; input.kind == ValueKind::tensor && axis < shape.size(); ++axis) {
    const Dimension& dimension = input.shape.value()[axis];
    const std::string key = printable(dimension.name.empty() ? axis_key(input, axis) : dimension.name);
    const bool is_plain = std::ranges::all_of(key, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
    const std::string option = fmt::format("--dim {0}{1}={2}{0}", is_plain ? "" : "'", key, shape[axis]);
    if (dimension.size < 0 && std::ranges::count(options, option) == 0) options.push_back(option);
  }
}

}  // namespace

Inputs gather_inputs(const Model& model, const Arguments& arguments) {
  Tensors inputs = read_inputs(model, arguments.inputs);
  const Sizes sizes = choose_sizes(model, arguments, inputs);
  const std::map<std::string, double> fills = asked_fills(model, arguments, inputs);
  std::mt19937 random;
  std::vector<std::string> made;
  std::vector<std::string> options;
  for (const ValueInfo& input : model.inputs()) {
    const std::optional<double> fill = fills.contains(input.name) ? std::optional(fills.at(input.name)) : std::nullopt;
    if (inputs.contains(input.name) || (input.has_default && !fill)) continue;
    const Tensor& tensor = inputs[input.name] = make_up(input, sizes, fill, random);
    made.push_back(printable(input.name) + (input.kind == ValueKind::tensor ? " " + to_string(tensor.shape()) : ""));
    list_dim_options(input, tensor.shape(), options);
  }
  if (made.empty()) return {inputs, ""};
  const std::string dims = shortened(options, " ");
  if (!arguments.json) fmt::print("made up {}\n{}", shortened(made, ", "), dims.empty() ? "" : "  with " + dims + "\n");
  return {inputs, fmt::format("\n  inputs were made up{}; give {}other values with --fill or --input",
                              dims.empty() ? "" : " with " + dims, dims.empty() ? "" : "other sizes with --dim, or ")};
}

}  // namespace treadle::cli
