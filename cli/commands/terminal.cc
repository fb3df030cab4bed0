#include "commands/terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

namespace treadle::cli {
namespace {

constexpr std::chrono::milliseconds progress_interval{200};

}  // namespace

std::string printable(std::string_view name) {
  std::string quoted = fmt::format("{:?}", name);
  const auto harmless = static_cast<size_t>(std::ranges::count(name, '"') + std::ranges::count(name, '\\'));
  return quoted.size() == name.size() + harmless + 2 ? std::string(name) : quoted;
}

std::string origins_text(const std::vector<std::string>& names) {
  const std::string first = names.empty() ? "" : printable(names.front());
  return names.size() > 1 ? fmt::format("{} and {} more", first, names.size() - 1) : first;
}

std::string format_bytes(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024; size /= 1024) ++unit;
  return fmt::format("{:.2f} {}iB", size, "KMGTPE"[unit]);
}

std::string format_seconds(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} us", seconds * 1e6);
}

void print_table(const Table& rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line(indent);
    for (size_t column = 0; column < row.size(); ++column) line += fmt::format("{:{}}  ", row[column], widths[column]);
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void print_json(const Json& document) {
  fmt::print("{}\n", document.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

Progress::Progress(std::string activity) {
  if (isatty(STDERR_FILENO) == 0) return;
  ticker_ = std::thread([activity = std::move(activity), done = done_.get_future()] {
    const Stopwatch stopwatch;
    bool is_shown = false;
    for (; done.wait_for(progress_interval) == std::future_status::timeout; is_shown = true) {
      std::fprintf(stderr, "\r%s... %.1f s", activity.c_str(), stopwatch.seconds());
    }
    if (is_shown) std::fputs("\r\x1b[K", stderr);
  });
}

Progress::~Progress() {
  done_.set_value();
  if (ticker_.joinable()) ticker_.join();
}

}  // namespace treadle::cli
