#include "diagnostics/dumps/manifest.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"

namespace treadle {
namespace {

constexpr auto attribute_kind_names =
    std::to_array<std::string_view>({"integer", "real", "text", "integers", "reals", "texts", "tensor"});
constexpr auto value_kind_names =
    std::to_array<std::string_view>({"tensor", "sequence", "optional", "optional_sequence", "map", "map_sequence"});

template <class Kind>
Kind kind_from_json(const Json& json, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, json.get<std::string>());
  if (found == names.end()) fail<ModelError>("it has the unknown kind {}", quote(json.get<std::string>()));
  return static_cast<Kind>(found - names.begin());
}

const Json::array_t& list_in(const Json& json) { return json.get_ref<const Json::array_t&>(); }

// JSON has no numbers for NaN and the infinities.
Json real_to_json(float real) {
  return std::isfinite(real) ? Json(real) : Json(std::isnan(real) ? "nan" : real > 0 ? "inf" : "-inf");
}

float real_from_json(const Json& json) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  return json == "nan" ? std::nanf("") : json == "inf" ? infinity : json == "-inf" ? -infinity : json.get<float>();
}

int64_t integer_from_json(const Json& json) {
  if (!json.is_number_integer()) fail<ModelError>("it has a {} in the place of an integer", json.type_name());
  return json.get<int64_t>();
}

Json attribute_to_json(const Attribute& attribute) {
  Json json{{"name", text_to_json(attribute.name)}, {"kind", attribute_kind_names[attribute.data.index()]}};
  if (attribute.kind() == AttributeKind::tensor) return json;
  Json& value = json["value"] = Json::array();
  if (const auto* integer = std::get_if<int64_t>(&attribute.data)) value = *integer;
  if (const auto* real = std::get_if<float>(&attribute.data)) value = real_to_json(*real);
  if (const auto* text = std::get_if<std::string>(&attribute.data)) value = text_to_json(*text);
  if (const auto* integers = std::get_if<Integers>(&attribute.data)) value = *integers;
  if (const auto* reals = std::get_if<Reals>(&attribute.data))
    std::ranges::transform(*reals, std::back_inserter(value.get_ref<Json::array_t&>()), real_to_json);
  if (const auto* texts = std::get_if<Texts>(&attribute.data))
    std::ranges::transform(*texts, std::back_inserter(value.get_ref<Json::array_t&>()), text_to_json);
  return json;
}

template <class Item>
std::vector<Item> items_from_json(const Json& json, Item (*read)(const Json&)) {
  std::vector<Item> items;
  for (const Json& item : list_in(json)) items.push_back(read(item));
  return items;
}

Attribute attribute_from_json(const Json& json, const std::function<Tensor(const Json&)>& read_tensor) {
  const std::string name = text_from_json(json.at("name"));
  switch (kind_from_json<AttributeKind>(json.at("kind"), attribute_kind_names)) {
    case AttributeKind::integer: return {name, integer_from_json(json.at("value"))};
    case AttributeKind::real: return {name, real_from_json(json.at("value"))};
    case AttributeKind::text: return {name, text_from_json(json.at("value"))};
    case AttributeKind::integers: return {name, items_from_json(json.at("value"), integer_from_json)};
    case AttributeKind::reals: return {name, items_from_json(json.at("value"), real_from_json)};
    case AttributeKind::texts: return {name, items_from_json(json.at("value"), text_from_json)};
    case AttributeKind::tensor: break;
  }
  Tensor tensor = read_tensor(json.at("data"));
  if (tensor.dtype() == DType::container) fail<ModelError>("its attribute {} is no tensor", quote(name));
  return {name, std::move(tensor)};
}

Json operands_to_json(const std::vector<CallOperand>& operands) {
  Json list = Json::array();
  for (const CallOperand& operand : operands) {
    list.push_back(operand.dtype == DType::undefined
                       ? Json()
                       : Json{{"dtype", name_of(operand.dtype)},
                              {"kind", value_kind_names[static_cast<size_t>(operand.kind)]},
                              {"format", operand.format.name()},
                              {"is_constant", operand.is_constant}});
  }
  return list;
}

CallOperand operand_from_json(const Json& json) {
  if (json.is_null()) return {};
  return {dtype_from_json(json.at("dtype")), kind_from_json<ValueKind>(json.at("kind"), value_kind_names),
          StorageFormat::named(json.at("format").get<std::string>()), json.at("is_constant").get<bool>()};
}

}  // namespace

Json text_to_json(const std::string& text) {
  const Json json = text;
  const auto written = [&](Json::error_handler_t on_bad_bytes) { return json.dump(-1, ' ', false, on_bad_bytes); };
  const bool is_utf8 = written(Json::error_handler_t::ignore) == written(Json::error_handler_t::replace);
  return is_utf8 ? json : Json(std::vector<uint8_t>(text.begin(), text.end()));
}

std::string text_from_json(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  const Integers bytes = items_from_json(json, integer_from_json);
  return {bytes.begin(), bytes.end()};
}

DType dtype_from_json(const Json& json) {
  const std::optional<DType> dtype = dtype_named(json.get<std::string>());
  if (!dtype || !dtypes::tensors.contains(*dtype))
    fail<ModelError>("it has the unknown element type {}", quote(json.get<std::string>()));
  return *dtype;
}

Json call_to_json(const KernelCall& call) {
  Json json{{"op", text_to_json(call.op)},
            {"engine", text_to_json(call.engine)},
            {"origins", Json::array()},
            {"attributes", Json::array()},
            {"inputs", operands_to_json(call.inputs)},
            {"outputs", operands_to_json(call.outputs)}};
  for (const Origin& origin : call.origins)
    json["origins"].push_back({{"name", text_to_json(origin.name)}, {"op", text_to_json(origin.op)}});
  for (const Attribute& attribute : call.attributes) json["attributes"].push_back(attribute_to_json(attribute));
  return json;
}

KernelCall call_from_json(const Json& json, const std::function<Tensor(const Json&)>& read_tensor) {
  KernelCall call{text_from_json(json.at("op")),
                  text_from_json(json.at("engine")),
                  {},
                  {},
                  items_from_json(json.at("inputs"), operand_from_json),
                  items_from_json(json.at("outputs"), operand_from_json)};
  for (const Json& origin : list_in(json.at("origins")))
    call.origins.push_back({text_from_json(origin.at("name")), text_from_json(origin.at("op"))});
  for (const Json& attribute : list_in(json.at("attributes")))
    call.attributes.set(attribute_from_json(attribute, read_tensor));
  for (size_t index = 0; index < call.inputs.size(); ++index) {
    CallOperand& input = call.inputs[index];
    if (input.dtype == DType::undefined) continue;
    input.tensor = read_tensor(json.at("inputs").at(index).at("data"));
    if (input.tensor.dtype() != (input.kind == ValueKind::tensor ? input.dtype : DType::container)) {
      fail<ModelError>("the data of its input {} has another type than the input", index);
    }
  }
  return call;
}

}  // namespace treadle
