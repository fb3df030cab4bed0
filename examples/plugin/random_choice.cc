// An operator whose output size depends on data: up to `count` of a mask's true positions, chosen at random.
#include <algorithm>
#include <random>

#include "plugin.h"

using namespace treadle;

OpDefinition random_choice() {
  return {
      .name = "RandomChoice",
      .inputs = {required("mask", DType::boolean)},
      .outputs = {required("positions", DType::int64)},
      .attributes = {{"count", 1}},
      .infer =
          [](Inference& op) {
            op.require(op.attributes().integer("count") >= 0, "count must not be negative");
            op.set_output(0, {op.data_dim(min(op.input(0).size(), op.attributes().integer("count")))});
          },
      .reference =
          [](Launch& op) {
            std::vector<int64_t> all;
            for (int64_t index = 0; index < op.input(0).size(); ++index) {
              if (op.input(0).as<bool>()[index]) all.push_back(index);
            }
            const int64_t count = std::min<int64_t>(std::ssize(all), op.attributes().integer("count"));
            std::ranges::sample(all, op.resize_output(0, Shape{count}).as<int64_t>(), count, std::random_device());
          },
      .shape_class = ShapeClass::bounded,
      .is_random = true,
  };
}
