// Text for people and JSON for programs.
#pragma once

#include <chrono>
#include <cstddef>
#include <future>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace treadle::cli {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

// A name from a model as it is or, if a terminal could take it for more than text, quoted and escaped.
std::string printable(std::string_view name);
// The first of the nodes that a fused one stands for, and how many more there are.
std::string origins_text(const std::vector<std::string>& names);
// As in "1.50 MiB" and "230 us".
std::string format_bytes(size_t bytes);
std::string format_seconds(double seconds);

// Aligns the columns, and starts each row with `indent`.
void print_table(const Table& rows, std::string_view indent = "");
void print_json(const Json& document);

// Shows what is being done and for how long, on a terminal only, while it lives. Short work shows nothing.
class Progress {
 public:
  explicit Progress(std::string activity);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

 private:
  std::promise<void> done_;
  std::thread ticker_;
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace treadle::cli
