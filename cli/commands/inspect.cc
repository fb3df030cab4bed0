// `treadle inspect`: a model's inputs, outputs, nodes, engines and memory bound.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "commands/inputs.h"
#include "commands/open_model.h"
#include "commands/terminal.h"
#include "treadle/pictures.h"

namespace treadle::cli {
namespace {

// The summary shows this many lines of each list, and this many bytes of a metadata value.
constexpr size_t summary_rows = 6;
constexpr size_t summary_width = 80;

const char* kind_name(ValueKind kind) {
  constexpr std::array names = {"tensor", "sequence", "optional", "optional_sequence", "map", "map_sequence"};
  return names.at(static_cast<size_t>(kind));
}

std::string declared_type(const ValueInfo& info) {
  if (info.kind != ValueKind::tensor) return fmt::format("{} of {}", kind_name(info.kind), name_of(info.dtype));
  std::vector<std::string> sizes;
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>{"..."})) {
    sizes.push_back(dimension.size >= 0      ? std::to_string(dimension.size)
                    : dimension.name.empty() ? "?"
                                             : printable(dimension.name));
  }
  return fmt::format("{}[{}]", name_of(info.dtype), fmt::join(sizes, ", "));
}

Json infos_json(const std::vector<ValueInfo>& infos) {
  Json list = Json::array();
  for (const ValueInfo& info : infos) {
    Json shape;
    if (info.shape) {
      shape = Json::array();
      for (const Dimension& dimension : *info.shape) {
        shape.push_back(dimension.size >= 0      ? Json(dimension.size)
                        : dimension.name.empty() ? Json()
                                                 : Json(dimension.name));
      }
    }
    list.push_back({{"name", info.name},
                    {"dtype", name_of(info.dtype)},
                    {"shape", shape},
                    {"kind", kind_name(info.kind)},
                    {"has_default", info.has_default}});
  }
  return list;
}

Json values_json(const std::vector<ValueReport>& values) {
  Json list = Json::array();
  for (const ValueReport& value : values) {
    list.push_back(
        {{"name", value.name}, {"type", value.type}, {"format", value.format}, {"is_constant", value.is_constant}});
  }
  return list;
}

Json nodes_json(const std::vector<NodeReport>& nodes) {
  Json list = Json::array();
  for (const NodeReport& node : nodes) {
    Json subgraphs = Json::array();
    for (const std::vector<NodeReport>& subgraph : node.subgraphs) subgraphs.push_back(nodes_json(subgraph));
    list.push_back({{"op", node.op},
                    {"names", node.names},
                    {"engine", node.engine},
                    {"refusals", node.refusals},
                    {"inputs", values_json(node.inputs)},
                    {"outputs", values_json(node.outputs)},
                    {"subgraphs", subgraphs}});
  }
  return list;
}

void print_section(std::string_view title, Table rows, bool is_whole) {
  if (rows.empty()) return;
  const size_t left_out = is_whole || rows.size() <= summary_rows ? 0 : rows.size() - (summary_rows - 1);
  rows.resize(rows.size() - left_out);
  fmt::print("{}\n", title);
  print_table(rows, "  ");
  if (left_out > 0) fmt::print("  and {} more\n", left_out);
}

Table info_rows(const std::vector<ValueInfo>& infos) {
  Table rows;
  for (const ValueInfo& info : infos) {
    rows.push_back({printable(info.name), declared_type(info), info.has_default ? "optional" : ""});
  }
  return rows;
}

std::string results_text(const NodeReport& node) {
  std::vector<std::string> types;
  for (const ValueReport& value : node.outputs) {
    types.push_back(printable(value.type) + (value.format == "plain" ? "" : " as " + value.format));
  }
  return fmt::to_string(fmt::join(types, ", "));
}

void print_nodes(const std::vector<NodeReport>& nodes, const std::string& indent) {
  for (const NodeReport& node : nodes) {
    const std::string origin = origins_text(node.names);
    fmt::print("  {:10} {:24} {}{}\n", node.engine.empty() ? "-" : printable(node.engine), indent + printable(node.op),
               results_text(node), origin.empty() ? "" : "  from " + origin);
    for (const std::string& refusal : node.refusals)
      fmt::print("  {:10} {}  refused by {}\n", "", indent, printable(refusal));
    for (size_t index = 0; index < node.subgraphs.size(); ++index) {
      fmt::print("  {:10} {}  subgraph {}\n", "", indent, index);
      print_nodes(node.subgraphs[index], indent + "    ");
    }
  }
}

// For each engine, the number of nodes of each operator.
using OperatorCounts = std::map<std::string, std::map<std::string, size_t>>;

void count_operators(const std::vector<NodeReport>& nodes, OperatorCounts& counts) {
  for (const NodeReport& node : nodes) {
    ++counts[node.engine][node.op];
    for (const std::vector<NodeReport>& subgraph : node.subgraphs) count_operators(subgraph, counts);
  }
}

// Each engine's nodes, and its most frequent operators.
Table engine_rows(const std::vector<NodeReport>& nodes) {
  constexpr size_t operators_named = 4;
  OperatorCounts counts;
  count_operators(nodes, counts);
  Table rows;
  for (const auto& [engine, operators] : counts) {
    std::vector<std::pair<std::string, size_t>> ranked(operators.begin(), operators.end());
    std::ranges::stable_sort(ranked, [](const auto& a, const auto& b) { return a.second > b.second; });
    std::vector<std::string> named;
    size_t total = 0;
    for (const auto& [op, count] : ranked) {
      total += count;
      if (named.size() <= operators_named)
        named.push_back(named.size() < operators_named ? fmt::format("{} {}", count, printable(op)) : "...");
    }
    rows.push_back({engine.empty() ? "no kernel needed" : printable(engine), std::to_string(total),
                    fmt::to_string(fmt::join(named, ", "))});
  }
  return rows;
}

void print_report(const Model& model, const ModelReport& report, std::optional<size_t> bound, bool is_whole) {
  if (is_whole) {
    fmt::print("nodes\n");
    print_nodes(report.nodes, "");
  }
  print_section(is_whole ? "engines" : "engines (--nodes lists each node, and why an engine refused it)",
                engine_rows(report.nodes), is_whole);
  Table metadata;
  for (const auto& [key, value] : model.metadata()) {
    const bool is_cut = !is_whole && value.size() > summary_width;
    metadata.push_back({printable(key) + ": " + printable(is_cut ? value.substr(0, summary_width) + "..." : value)});
  }
  print_section("metadata", metadata, is_whole);
  print_section("inputs", info_rows(model.inputs()), is_whole);
  print_section("outputs", info_rows(model.outputs()), is_whole);
  print_section("state", info_rows(model.state()), is_whole);
  Table ranges;
  for (const std::string& range : report.ranges) ranges.push_back({printable(range)});
  print_section("ranges", ranges, is_whole);
  fmt::print("memory bound\n  {}\n", bound ? fmt::format("{}, of which {} for the outputs", format_bytes(*bound),
                                                         format_bytes(report.output_bound.value_or(0)))
                                           : "none: " + report.unbounded_reason);
}

void print_passes(const ModelReport& report) {
  fmt::print("passes\n  {}\n",
             report.passes.empty() ? "none are known" : fmt::to_string(fmt::join(report.passes, "\n  ")));
  if (!report.declined.empty()) fmt::print("declined\n");
  for (const DeclinedRewrite& declined : report.declined)
    fmt::print("  {} at {}\n    {}\n", printable(declined.pass), origins_text(declined.nodes),
               printable(declined.reason));
}

Json declined_json(const std::vector<DeclinedRewrite>& entries) {
  Json list = Json::array();
  for (const DeclinedRewrite& declined : entries)
    list.push_back({{"name", declined.pass}, {"nodes", declined.nodes}, {"reason", declined.reason}});
  return list;
}

void draw_pictures(const Model& model, const Arguments& arguments) {
  const Inputs inputs = arguments.memory_plan.empty() ? Inputs() : gather_inputs(model, arguments);
  const Progress progress("drawing");
  if (!arguments.graph.empty()) draw_graph(model, arguments.graph);
  if (arguments.memory_plan.empty()) return;
  Session session = open_session(model, arguments);
  inputs.use([&] { draw_memory_plan(session, inputs.tensors, arguments.memory_plan, {.timeout = arguments.timeout}); });
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  const Model model = open_model(arguments);
  const ModelReport report = model.report();
  const std::optional<size_t> bound = model.memory_bound(arguments.threads);
  draw_pictures(model, arguments);
  if (!arguments.json) {
    print_report(model, report, bound, arguments.nodes);
    if (arguments.passes) print_passes(report);
    return;
  }
  print_json({{"inputs", infos_json(model.inputs())},
              {"outputs", infos_json(model.outputs())},
              {"state", infos_json(model.state())},
              {"metadata", model.metadata()},
              {"ranges", report.ranges},
              {"memory_bound", bound ? Json(*bound) : Json()},
              {"output_bound", report.output_bound ? Json(*report.output_bound) : Json()},
              {"unbounded_reason", report.unbounded_reason},
              {"passes", report.passes},
              {"declined", declined_json(report.declined)},
              {"nodes", nodes_json(report.nodes)}});
}

}  // namespace treadle::cli
