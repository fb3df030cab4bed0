#include "commands/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "treadle/extend/dtype_set.h"
#include "treadle/extend/tensor_view.h"

namespace treadle::cli {
namespace {

constexpr int64_t elements_shown = 8;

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

Json summarize(const Tensor& tensor) {
  Json summary = {{"dtype", name_of(tensor.dtype())},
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
  if (element.is_number_float() && std::isnan(element.get<double>())) return "nan";
  return element.is_number_float() ? fmt::format("{:.6g}", element.get<double>()) : element.dump();
}

void print_summary(const std::string& title, const Tensor& tensor, const Json& summary) {
  fmt::print("{}: {}{}\n", title, name_of(tensor.dtype()), to_string(tensor.shape()));
  std::vector<std::string> first;
  for (const Json& element : summary["first"]) first.push_back(element_text(element));
  if (!first.empty()) fmt::print("  {}{}\n", fmt::join(first, " "), tensor.size() > elements_shown ? " ..." : "");
  if (summary.contains("min") && tensor.size() > elements_shown) {
    fmt::print("  min {}, max {}, mean {}\n", element_text(summary["min"]), element_text(summary["max"]),
               element_text(summary["mean"]));
  }
  if (const size_t count = summary.value("not_finite", size_t{0}); count > 0) fmt::print("  {} not finite\n", count);
  if (summary.contains("file")) fmt::print("  written to {}\n", printable(summary["file"].get<std::string>()));
}

}  // namespace

Summaries::Summaries(const std::filesystem::path& folder, bool prints) : prints_(prints) {
  if (!folder.empty()) folder_.emplace(folder);
}

void Summaries::add(const std::string& name, const Tensor& tensor, const std::vector<int64_t>& iterations) {
  if (tensor.dtype() == DType::container) {
    size_t index = 0;
    for (const Tensor& item : tensor.items()) add(fmt::format("{}.{}", name, index++), item, iterations);
    return;
  }
  Json summary = {{"name", name}};
  summary.update(summarize(tensor));
  std::string title = printable(name);
  std::string file = name;
  if (!iterations.empty()) {
    summary["iterations"] = iterations;
    title += fmt::format(", iteration {}", fmt::join(iterations, ", "));
    file += fmt::format("-{}", fmt::join(iterations, "-"));
  }
  if (folder_) summary["file"] = folder_->write(file, tensor).string();
  if (prints_) {
    print_summary(title, tensor, summary);
  } else {
    json_.push_back(std::move(summary));
  }
}

}  // namespace treadle::cli
