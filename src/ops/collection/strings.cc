// Joining, splitting and matching the elements of string tensors.
#include <re2/re2.h>

#include <algorithm>

#include "base/strided_copy.h"
#include "ops/collection/families.h"
#include "ops/definition.h"
#include "ops/work_meter.h"

namespace treadle {
namespace {

using Pieces = std::vector<std::string_view>;

Pieces broadcast_strings(const TensorView& from, const TensorView& to) {
  const Shape own_strides = row_major_strides(from.shape);
  Shape strides(to.shape.size(), 0);
  for (int64_t axis = 0; axis < from.rank(); ++axis) {
    if (from.dim(axis) != 1) strides[to.rank() - from.rank() + axis] = own_strides[axis];
  }
  Pieces strings(to.size());
  strided_copy(to.shape, sizeof(std::string_view), from.data, strides, strings.data(), row_major_strides(to.shape));
  return strings;
}

void concatenate_strings(Launch& launch) {
  const TensorView joined = launch.output(0);
  const Pieces heads = broadcast_strings(launch.input(0), joined);
  const Pieces tails = broadcast_strings(launch.input(1), joined);
  for (size_t index = 0; index < heads.size(); ++index) {
    joined.as<std::string_view>()[index] = launch.keep_string(std::string(heads[index]).append(tails[index]));
  }
}

Pieces split_at_whitespace(std::string_view text, size_t most_splits) {
  constexpr std::string_view whitespace = " \t\n\v\f\r";
  text = text.substr(0, text.find_last_not_of(whitespace) + 1);
  Pieces pieces;
  while (!text.empty()) {
    text.remove_prefix(text.find_first_not_of(whitespace));
    pieces.push_back(pieces.size() < most_splits ? text.substr(0, text.find_first_of(whitespace)) : text);
    text.remove_prefix(pieces.back().size());
  }
  return pieces;
}

Pieces split_at_delimiter(std::string_view text, std::string_view delimiter, size_t most_splits) {
  Pieces pieces;
  for (size_t end = text.find(delimiter); end != text.npos && pieces.size() < most_splits; end = text.find(delimiter)) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + delimiter.size());
  }
  pieces.push_back(text);
  return pieces;
}

void split_strings(Launch& launch) {
  const TensorView x = launch.input(0);
  const std::string& delimiter = launch.attributes().text("delimiter");
  // A negative limit becomes a huge one.
  const auto most_splits = static_cast<size_t>(launch.attributes().integer("maxsplit"));
  std::vector<Pieces> rows;
  int64_t width = 0;
  for (const std::string_view text : std::span(x.as<std::string_view>(), x.size())) {
    rows.push_back(delimiter.empty() ? split_at_whitespace(text, most_splits)
                                     : split_at_delimiter(text, delimiter, most_splits));
    width = std::max(width, std::ssize(rows.back()));
  }
  Shape shape = x.shape;
  shape.push_back(width);
  auto* pieces = launch.resize_output(0, shape).as<std::string_view>();
  auto* counts = launch.resize_output(1, x.shape).as<int64_t>();
  for (Pieces& row : rows) {
    *counts++ = std::ssize(row);
    row.resize(width);
    pieces = std::ranges::copy(row, pieces).out;
  }
}

void match_strings(Launch& launch) {
  const RE2 pattern(launch.attributes().text("pattern"), RE2::Quiet);
  const TensorView x = launch.input(0);
  WorkMeter meter(launch);
  std::transform(x.as<std::string_view>(), x.as<std::string_view>() + x.size(), launch.output(0).as<bool>(),
                 [&](std::string_view text) {
                   meter.add(std::ssize(text) * pattern.ProgramSize());
                   return RE2::FullMatch(text, pattern);
                 });
}

}  // namespace

void add_string_operators(Registry& registry) {
  registry.add_operator({
      .name = "StringConcat",
      .inputs = {required("x", DType::string), required("y", DType::string)},
      .outputs = {required("z", DType::string)},
      .infer = [](Inference& op) { op.set_output(0, op.broadcast(op.input(0).shape, op.input(1).shape)); },
      .reference = concatenate_strings,
  });
  registry.add_operator({
      .name = "StringSplit",
      .inputs = {required("x", DType::string)},
      .outputs = {required("pieces", DType::string), required("counts", DType::int64)},
      .attributes = {{"delimiter", ""}, {"maxsplit", -1}},
      .infer =
          [](Inference& op) {
            Dims shape = op.input(0).shape;
            op.set_output(1, shape);
            shape.push_back(op.data_dim());
            op.set_output(0, shape);
          },
      .reference = split_strings,
      .shape_class = ShapeClass::unbounded,
  });
  registry.add_operator({
      .name = "RegexFullMatch",
      .inputs = {required("x", DType::string)},
      .outputs = {required("matches", DType::boolean)},
      .attributes = {{"pattern", ""}},
      .infer =
          [](Inference& op) {
            const RE2 pattern(op.attributes().text("pattern"), RE2::Quiet);
            op.require(pattern.ok(), "the pattern is not one of RE2: {}", pattern.error());
            same_shape_as_input(op);
          },
      .reference = match_strings,
  });
}

}  // namespace treadle
