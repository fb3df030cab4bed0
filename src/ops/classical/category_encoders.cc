// Looking categories up in a table.
#include <algorithm>

#include "ops/classical/samples.h"
#include "ops/collection/key_list.h"
#include "ops/collection/lookups.h"
#include "ops/definition.h"

namespace treadle {
namespace {

constexpr DTypeSet category_dtypes = dtypes::numbers | DType::string;

struct CategoryTable {
  Tensor keys;
  Tensor values;
};

CategoryTable label_table(const Attributes& attributes) {
  return {list_attribute(attributes, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
          list_attribute(attributes, {"values_tensor", "values_strings", "values_int64s", "values_floats"})};
}

// It maps either way, by the type of its input.
CategoryTable mapper_table(const Attributes& attributes, DType input) {
  CategoryTable table{list_attribute(attributes, {"cats_int64s"}), list_attribute(attributes, {"cats_strings"})};
  if (input == DType::string) std::swap(table.keys, table.values);
  return table;
}

// Returns the element type of the output.
DType check_table(Inference& op, const CategoryTable& table) {
  op.require(table.keys && table.values && table.keys.size() == table.values.size(),
             "needs a list of keys, and as many values");
  op.require(table.keys.dtype() == op.input(0).dtype, "its keys are {}, but its input is {}", table.keys.dtype(),
             op.input(0).dtype);
  const DType dtype = table.values.dtype();
  op.require(category_dtypes.contains(dtype), "its values cannot be {}", dtype);
  const Tensor fallback = list_attribute(op.attributes(), {"default_tensor"});
  op.require(!fallback || fallback.dtype() == dtype, "its values are {}, but its default is {}", dtype,
             fallback.dtype());
  return dtype;
}

// What a key that is not in the table gives.
Tensor fallback_value(const Attributes& attributes, DType dtype) {
  if (Tensor given = list_attribute(attributes, {"default_tensor"})) return given;
  Tensor fallback(dtype, {1});
  if (dtype == DType::string) {
    fallback.values<std::string_view>()[0] = attributes.text("default_string");
  } else if (dtypes::floats.contains(dtype)) {
    write_from(Reals{attributes.real("default_float")}, fallback);
  } else {
    write_from(Integers{attributes.integer("default_int64")}, fallback);
  }
  return fallback;
}

void look_up(Launch& launch, const CategoryTable& table, const KeyLookup& lookup) {
  const TensorView x = launch.input(0);
  const TensorView y = launch.output(0);
  const Tensor fallback = fallback_value(launch.attributes(), y.dtype);
  const TensorView values = table.values;
  const TensorView missing = fallback;
  for (int64_t index = 0, count = y.size(); index < count; ++index) {
    const int64_t position = lookup.position_of(x, index);
    copy_element(position >= 0 ? values : missing, std::max<int64_t>(position, 0), y, index);
  }
}

Tensor one_hot_categories(const Attributes& attributes, DType input) {
  return list_attribute(attributes, {input == DType::string ? "cats_strings" : "cats_int64s"});
}

void encode_one_hot(Launch& launch, const KeyLookup& lookup) {
  const TensorView x = launch.input(0);
  const TensorView y = launch.output(0);
  std::fill_n(y.as<float>(), y.size(), 0.0F);
  for (int64_t index = 0, count = x.size(); index < count; ++index) {
    if (const int64_t position = lookup.position_of(x, index); position >= 0) {
      y.as<float>()[index * y.dim(-1) + position] = 1;
    } else if (!launch.attributes().flag("zeros")) {
      fail<KernelError>("{} is not one of its categories", x.dtype == DType::string
                                                               ? quote(x.as<std::string_view>()[index])
                                                               : std::to_string(element_as<int64_t>(x, index)));
    }
  }
}

void infer_one_hot_rows(Inference& op) {
  const Tensor categories = one_hot_categories(op.attributes(), op.input(0).dtype);
  op.require(static_cast<bool>(categories), "has no categories for an input of {}", op.input(0).dtype);
  Dims shape = op.input(0).shape;
  shape.push_back(categories.size());
  op.set_output(0, shape);
}

void look_up_categories(Launch& launch) { category_lookup(launch.node())(launch); }

}  // namespace

LookupKernel category_lookup(const Node& node) {
  const Attributes& attributes = node.attributes;
  const DType dtype = node.input(0)->type.dtype;
  if (node.op() == "ai.onnx.ml.OneHotEncoder")
    return
        [lookup = KeyLookup(one_hot_categories(attributes, dtype))](Launch& launch) { encode_one_hot(launch, lookup); };
  const CategoryTable table =
      node.op() == "ai.onnx.ml.LabelEncoder" ? label_table(attributes) : mapper_table(attributes, dtype);
  return [table, lookup = KeyLookup(table.keys)](Launch& launch) { look_up(launch, table, lookup); };
}

void add_category_encoders(Registry& registry) {
  registry.add_operator({
      .name = "ai.onnx.ml.LabelEncoder",
      .inputs = {required("x", category_dtypes)},
      .outputs = {required("y", category_dtypes)},
      .attributes = {optional_attribute("keys_tensor", AttributeKind::tensor),
                     optional_attribute("keys_strings", AttributeKind::texts),
                     optional_attribute("keys_int64s", AttributeKind::integers),
                     optional_attribute("keys_floats", AttributeKind::reals),
                     optional_attribute("values_tensor", AttributeKind::tensor),
                     optional_attribute("values_strings", AttributeKind::texts),
                     optional_attribute("values_int64s", AttributeKind::integers),
                     optional_attribute("values_floats", AttributeKind::reals),
                     optional_attribute("default_tensor", AttributeKind::tensor),
                     {"default_string", "_Unused"},
                     {"default_int64", -1},
                     {"default_float", -0.0}},
      .output_dtype = [](Inference& op, size_t) { return check_table(op, label_table(op.attributes())); },
      .infer = same_shape_as_input,
      .reference = look_up_categories,
  });
  registry.add_operator({
      .name = "ai.onnx.ml.CategoryMapper",
      .inputs = {required("x", DType::string | DType::int64)},
      .outputs = {required("y", DType::string | DType::int64)},
      .attributes = {optional_attribute("cats_strings", AttributeKind::texts),
                     optional_attribute("cats_int64s", AttributeKind::integers),
                     {"default_string", "_Unused"},
                     {"default_int64", -1}},
      .output_dtype = [](Inference& op,
                         size_t) { return check_table(op, mapper_table(op.attributes(), op.input(0).dtype)); },
      .infer = same_shape_as_input,
      .reference = look_up_categories,
  });
  registry.add_operator({
      .name = "ai.onnx.ml.OneHotEncoder",
      .inputs = {required("x", feature_dtypes | DType::string)},
      .outputs = {required("y", DType::float32)},
      .attributes = {optional_attribute("cats_strings", AttributeKind::texts),
                     optional_attribute("cats_int64s", AttributeKind::integers),
                     {"zeros", true}},
      .infer = infer_one_hot_rows,
      .reference = look_up_categories,
  });
}

}  // namespace treadle
