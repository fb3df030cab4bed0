// Applying the user's ranges to the dimensions of a model's inputs.
#include <algorithm>

#include "base/fail.h"
#include "compiler/stages.h"
#include "graph/input_types.h"

namespace treadle {
namespace {

// Calls `visit(input, axis, dimension)` on each declared dimension.
template <class Visit>
void for_each_dimension(ModelGraph& model, const Visit& visit) {
  for (ModelInput& input : model.inputs) {
    if (!input.info.shape) continue;
    for (size_t axis = 0; axis < input.info.shape->size(); ++axis) visit(input, axis, (*input.info.shape)[axis]);
  }
}

[[noreturn]] void fail_on_unknown_key(ModelGraph& model, const std::string& key) {
  Texts valid;
  for_each_dimension(model, [&](const ModelInput& input, size_t axis, const Dimension& dimension) {
    if (dimension.size >= 0) return;
    if (is_dimension_name(dimension.name) && std::count(valid.begin(), valid.end(), dimension.name) == 0)
      valid.push_back(dimension.name);
    valid.push_back(fmt::format("{}[{}]", input.info.name, axis));
  });
  fail<ModelError>("ranges: the model has no dimension {}; its free dimensions are: {}", quote(key), quote_all(valid));
}

}  // namespace

void resolve_ranges(ModelGraph& model, std::span<const Range> ranges) {
  for_each_dimension(model, [](ModelInput& input, size_t, const Dimension& dimension) {
    input.ranges.push_back(dimension.size >= 0 ? Interval{dimension.size, dimension.size} : Interval{0});
  });
  for (const Range& range : ranges) {
    const std::string key = range.axis ? fmt::format("{}[{}]", range.name, *range.axis) : range.name;
    if (range.min < 0 || range.min > range.max) {
      fail<ModelError>("ranges: {}..{} for {} is empty or negative; give (min, max) with 0 <= min <= max", range.min,
                       range.max, quote(key));
    }
    // The name that the range applies to, if there is one.
    std::string name = range.axis ? "" : range.name;
    const auto is_meant = [&](const ModelInput& input, size_t axis, const Dimension& dimension) {
      if (is_dimension_name(name) && dimension.size < 0 && dimension.name == name) return true;
      return range.axis && input.info.name == range.name &&
             (*range.axis == axis || *range.axis + input.ranges.size() == axis);
    };
    bool is_known = false;
    for_each_dimension(model, [&](const ModelInput& input, size_t axis, const Dimension& dimension) {
      if (!is_meant(input, axis, dimension)) return;
      is_known = true;
      if (model.tie_dims && dimension.size < 0) name = dimension.name;
    });
    if (!is_known) fail_on_unknown_key(model, key);
    for_each_dimension(model, [&](ModelInput& input, size_t axis, const Dimension& dimension) {
      if (!is_meant(input, axis, dimension)) return;
      Interval& allowed = input.ranges[axis];
      if (range.min > allowed.max || range.max < allowed.min) {
        fail<ModelError>("ranges: {}..{} for {} leaves no size for input {}, axis {}, which is already held to {}..{}",
                         range.min, range.max, quote(key), quote(input.info.name), axis, allowed.min, allowed.max);
      }
      allowed = {std::max(allowed.min, range.min), std::min(allowed.max, range.max)};
    });
  }
}

}  // namespace treadle
