// `treadle run`: runs once, prints a summary of each output, and writes them as files.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "commands/inputs.h"
#include "commands/open_model.h"
#include "commands/terminal.h"
#include "files/npy.h"
#include "treadle/extend/dtype_set.h"
#include "treadle/extend/tensor_view.h"
#include "treadle/treadle.h"

namespace treadle::cli {
namespace {

constexpr int64_t elements_shown = 8;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// A container stands for its items: "name.0", "name.1" and so on.
void flatten(const std::string& name, const Tensor& tensor, std::vector<NamedTensor>& tensors) {
  if (tensor.dtype() != DType::container) return tensors.push_back({name, tensor});
  size_t index = 0;
  for (const Tensor& item : tensor.items()) flatten(fmt::format("{}.{}", name, index++), item, tensors);
}

// Whatever the name holds, the file stays in its folder, is not hidden, and differs from those in `taken`.
std::string safe_file_name(std::string name, std::set<std::string>& taken) {
  constexpr size_t longest = 200;
  name.resize(std::clamp<size_t>(name.size(), 1, longest));
  for (size_t index = 0; index < name.size(); ++index) {
    const auto character = static_cast<unsigned char>(name[index]);
    if (std::isalnum(character) == 0 && (index == 0 || (character != '.' && character != '-'))) name[index] = '_';
  }
  std::string unique = name;
  for (int copy = 2; !taken.insert(unique).second; ++copy) unique = fmt::format("{}_{}", name, copy);
  return unique + ".npy";
}

Json first_elements(const Tensor& tensor) {
  Json first = Json::array();
  for (int64_t index = 0; index < std::min(tensor.size(), elements_shown); ++index) {
    if (tensor.dtype() == DType::string) {
      first.push_back(tensor.values<std::string_view>()[index]);
    } else if (dtypes::unsigned_integers.contains(tensor.dtype())) {
      first.push_back(element_as<uint64_t>(tensor, index));
    } else if ((dtypes::floats | dtypes::narrow_floats).contains(tensor.dtype())) {
      first.push_back(element_as<double>(tensor, index));
    } else if (dtypes::convertible.contains(tensor.dtype())) {
      first.push_back(element_as<int64_t>(tensor, index));
    }
  }
  return first;
}

Json summarize(const NamedTensor& output) {
  const Tensor& tensor = output.tensor;
  Json summary = {{"name", output.name},
                  {"dtype", name_of(tensor.dtype())},
                  {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                  {"first", first_elements(tensor)}};
  if (!dtypes::convertible.contains(tensor.dtype())) return summary;
  std::vector<double> values = read_as<double>(tensor);
  summary["not_finite"] = std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return summary;
  const auto [least, most] = std::ranges::minmax(values);
  summary["min"] = least;
  summary["max"] = most;
  summary["mean"] = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  return summary;
}

std::string element_text(const Json& element) {
  if (element.is_string()) return fmt::format("{:?}", element.get<std::string>());
  return element.is_number_float() ? fmt::format("{:.6g}", element.get<double>()) : element.dump();
}

void print_summary(const NamedTensor& output, const Json& summary) {
  fmt::print("{}: {}{}\n", printable(output.name), name_of(output.tensor.dtype()), to_string(output.tensor.shape()));
  std::vector<std::string> first;
  for (const Json& element : summary["first"]) first.push_back(element_text(element));
  if (!first.empty())
    fmt::print("  {}{}\n", fmt::join(first, " "), output.tensor.size() > elements_shown ? " ..." : "");
  if (summary.contains("min") && output.tensor.size() > elements_shown) {
    fmt::print("  min {}, max {}, mean {}\n", element_text(summary["min"]), element_text(summary["max"]),
               element_text(summary["mean"]));
  }
  if (const size_t count = summary.value("not_finite", size_t{0}); count > 0) fmt::print("  {} not finite\n", count);
  if (summary.contains("file")) fmt::print("  written to {}\n", printable(summary["file"].get<std::string>()));
}

}  // namespace

void run_command(const Arguments& arguments) {
  const Model model = open_model(arguments);
  const Tensors inputs = gather_inputs(model, arguments);
  Session session = open_session(model, arguments);
  const std::unique_ptr<Observer> trace =
      arguments.trace ? make_trace([](std::string_view line) { fmt::print(stderr, "{}\n", line); }) : nullptr;

  std::optional<Progress> progress;
  if (!arguments.trace) progress.emplace("running");
  const Stopwatch stopwatch;
  const Tensors results = session.run(inputs, {.timeout = arguments.timeout, .observer = trace.get()});
  const double seconds = stopwatch.seconds();
  progress.reset();

  std::vector<NamedTensor> outputs;
  for (const ValueInfo& info : model.outputs()) flatten(info.name, results.at(info.name), outputs);
  if (!arguments.output.empty()) std::filesystem::create_directories(arguments.output);
  std::set<std::string> file_names;
  Json summaries = Json::array();
  for (const NamedTensor& output : outputs) {
    Json summary = summarize(output);
    if (!arguments.output.empty()) {
      const auto path = std::filesystem::path(arguments.output) / safe_file_name(output.name, file_names);
      write_npy(path, output.tensor);
      summary["file"] = path.string();
    }
    if (!arguments.json) print_summary(output, summary);
    summaries.push_back(summary);
  }
  if (arguments.json) {
    print_json({{"outputs", summaries}, {"seconds", seconds}, {"memory_used", session.memory_used()}});
  } else {
    fmt::print("ran in {}, with {} of memory\n", format_seconds(seconds), format_bytes(session.memory_used()));
  }
}

}  // namespace treadle::cli
