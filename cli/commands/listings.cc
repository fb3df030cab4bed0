// `treadle engines` and `treadle ops`: what a registry offers.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "commands/open_model.h"
#include "commands/terminal.h"
#include "treadle/error.h"
#include "treadle/extend/engine.h"

namespace treadle::cli {
namespace {

constexpr std::string_view operators_page_opening = R"(# Operators

`treadle ops --markdown` writes this page from the registry. Operators have the form of the newest ONNX opset, to which
the importer brings older forms; it also rewrites some operators into others, and those have no row. Names that ONNX
lacks are Treadle's own fused and control operators.

- **shapes from**: what must be known before the output shapes are. With `bounded data`, only a bound is known until the
  kernel has run; with `data`, not even that.
- **an engine's column**: the element types, of the first input, that it has a kernel for. An engine may still refuse a
  node for its attributes or shapes; `treadle inspect --nodes` says why.
- **otherwise**: a `view` needs no kernel, and a `decomposition` runs as simpler operators on any engine.

)";

// What of the `cuda` engine has run on real hardware; docs/cuda.md has the details.
constexpr std::string_view cuda_tested = "nothing of it has run on a GPU";

struct EngineStatus {
  std::string name;
  // Null if it cannot work here.
  std::shared_ptr<Engine> engine;
  std::string reason;
};

std::vector<EngineStatus> start_engines(const Registry& registry) {
  std::vector<EngineStatus> engines;
  for (const std::string& name : registry.engine_names()) {
    try {
      engines.push_back({name, registry.start_engine(name), ""});
    } catch (const Error& error) {
      engines.push_back({name, nullptr, error.what()});
    }
  }
  return engines;
}

// "all", a list of element types, or nothing.
std::string kernel_types(const Engine& engine, const OpDefinition& op) {
  const std::vector<Slot>& slots = op.inputs.empty() ? op.outputs : op.inputs;
  const DTypeSet allowed = slots.empty() ? dtypes::anything : slots.front().dtypes;
  DTypeSet found;
  for (const StoreEntry& entry : engine.store()) {
    if (entry.op == op.name) found.bits |= entry.dtypes.bits & allowed.bits;
  }
  return found.bits == allowed.bits ? "all" : to_string(found);
}

const char* shape_source(const OpDefinition& op) {
  constexpr std::array sources = {"shapes", "values", "bounded data", "data"};
  return sources.at(static_cast<size_t>(op.unknown_shape_class()) - 1);
}

const char* way_without_kernel(const OpDefinition& op) {
  return op.is_view ? "view" : op.decompose ? "decomposition" : "";
}

void print_markdown(const Table& rows) {
  fmt::print("{}| {} |\n|", operators_page_opening, fmt::join(rows.front(), " | "));
  fmt::print("{}\n", fmt::join(std::vector<std::string_view>(rows.front().size(), " --- |"), ""));
  for (size_t row = 1; row < rows.size(); ++row) fmt::print("| {} |\n", fmt::join(rows[row], " | "));
}

}  // namespace

void engines_command(const Arguments& arguments) {
  Json list = Json::array();
  Table rows;
  for (const auto& [name, engine, reason] : start_engines(open_registry(arguments))) {
    list.push_back({{"name", name}, {"available", engine != nullptr}, {"reason", reason}});
    rows.push_back({name, engine == nullptr             ? "not available: " + reason
                          : engine->device() == nullptr ? "available, on the host"
                                                        : "available, on the device " + engine->device()->name()});
    if (name != "cuda") continue;
    list.back()["tested"] = cuda_tested;
    rows.push_back({"", std::string(cuda_tested)});
  }
  arguments.json ? print_json(list) : print_table(rows);
}

void ops_command(const Arguments& arguments) {
  const Registry registry = open_registry(arguments);
  std::vector<EngineStatus> engines = start_engines(registry);
  // The page is the same on every machine.
  std::erase_if(engines, [&](const EngineStatus& status) {
    return status.engine == nullptr || (arguments.markdown && status.name == "cuda");
  });

  Json list = Json::array();
  Table rows = {{"operator", "shapes from", "otherwise"}};
  for (const EngineStatus& status : engines) rows.front().insert(rows.front().end() - 1, status.name);
  for (const OpDefinition* op : registry.operators()) {
    Json kernels = Json::object();
    rows.push_back({op->name, shape_source(*op)});
    for (const EngineStatus& status : engines) {
      rows.back().push_back(kernel_types(*status.engine, *op));
      if (!rows.back().back().empty()) kernels[status.name] = rows.back().back();
    }
    rows.back().emplace_back(way_without_kernel(*op));
    list.push_back({{"name", op->name},
                    {"shapes_from", shape_source(*op)},
                    {"engines", kernels},
                    {"otherwise", way_without_kernel(*op)}});
  }
  if (arguments.json) return print_json(list);
  arguments.markdown ? print_markdown(rows) : print_table(rows);
}

}  // namespace treadle::cli
