// Times the matrix product on one core, as a share of that core's measured multiply-add peak.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "base/memory.h"
#include "engines/cpu/products/gemm.h"
#include "kernels/peak.h"

namespace treadle::cpu {
namespace {

// More than a core's caches hold, so that weights come from memory as they do in a model.
constexpr int64_t rotating_floats = 16 << 20;
constexpr int repetitions = 30;
constexpr double seconds_per_repetition = 0.005;

struct Size {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

constexpr Size sizes[] = {{1, 1536, 384},    {8, 1536, 384},    {17, 1536, 384},  {64, 1536, 384},  {128, 1536, 384},
                          {1024, 1536, 384}, {1024, 384, 1536}, {512, 3072, 768}, {196, 256, 2304}, {3136, 256, 64}};

std::shared_ptr<float> random_floats(int64_t count) {
  const std::shared_ptr<std::byte> bytes = allocate_bytes(count * sizeof(float));
  std::shared_ptr<float> floats(bytes, reinterpret_cast<float*>(bytes.get()));
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::generate_n(floats.get(), count, [&] { return uniform(random); });
  return floats;
}

void time_peak(benchmark::State& state, InstructionSet set) {
  double operations = 0;
  for ([[maybe_unused]] auto turn : state) operations = run_multiply_adds(set);
  state.counters["operations"] = operations;
}

// Takes its turn through the weights where the last repetition stopped.
class ProductTimer {
 public:
  ProductTimer(InstructionSet set, Size size, std::shared_ptr<float> weights)
      : set_(set),
        size_(size),
        weights_(std::move(weights)),
        input_(random_floats(size.rows * size.depth)),
        output_(random_floats(size.rows * size.columns)) {}

  void operator()(benchmark::State& state) {
    Product product = Product::of_matrices(size_.rows, size_.depth, size_.columns);
    product.input = input_.get();
    product.output = output_.get();
    const int64_t floats = packed_size(size_.depth, size_.columns);
    for ([[maybe_unused]] auto turn : state) {
      if (offset_ + floats > rotating_floats) offset_ = 0;
      product.weights = weights_.get() + offset_;
      offset_ += floats;
      multiply(set_, product, Threads(1));
    }
    state.counters["operations"] = static_cast<double>(2 * size_.rows * size_.columns * size_.depth);
    state.counters["weight_bytes"] = static_cast<double>(floats * sizeof(float));
  }

 private:
  InstructionSet set_;
  Size size_;
  std::shared_ptr<float> weights_;
  std::shared_ptr<float> input_;
  std::shared_ptr<float> output_;
  int64_t offset_ = 0;
};

// Keeps the best repetition of each benchmark, since other work on the machine can only slow one down.
class TableReporter : public benchmark::BenchmarkReporter {
 public:
  explicit TableReporter(InstructionSet set) : set_(set) {}

  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      const double per_nanosecond = 1e-9 * static_cast<double>(run.iterations) / run.real_accumulated_time;
      const double gigaflops = run.counters.at("operations") * per_nanosecond;
      const auto bytes = run.counters.find("weight_bytes");
      if (bytes == run.counters.end()) {
        peak_ = std::max(peak_, gigaflops);
      } else if (Line& line = lines_[run.family_index]; gigaflops > line.gigaflops) {
        line = {run.run_name.function_name, gigaflops, bytes->second * per_nanosecond};
      }
    }
  }

  void Finalize() override {
    fmt::print("float32 products on one core ({}); multiply-add peak {:.0f} GFLOP/s\n\n", name_of(set_), peak_);
    fmt::print("| {:<22} | GFLOP/s | of peak | weights, GB/s |\n", "rows x columns x depth");
    fmt::print("| {:-<22} | ------: | ------: | ------------: |\n", "");
    for (const auto& [index, line] : lines_) {
      fmt::print("| {:<22} | {:7.1f} | {:6.0f}% | {:13.1f} |\n", line.name, line.gigaflops,
                 100 * line.gigaflops / peak_, line.gigabytes);
    }
  }

 private:
  struct Line {
    std::string name;
    double gigaflops = 0;
    double gigabytes = 0;
  };

  InstructionSet set_;
  double peak_ = 0;
  std::map<int64_t, Line> lines_;
};

void run_benchmarks() {
  const InstructionSet set = supported_instruction_sets().front();
  const auto add = [](const std::string& name, auto timer) {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what is registered
    benchmark::RegisterBenchmark(
        name.c_str(), [timer = std::make_shared<decltype(timer)>(timer)](benchmark::State& state) { (*timer)(state); })
        ->UseRealTime()
        ->MinTime(seconds_per_repetition)
        ->Repetitions(repetitions);
  };
  add("peak", [set](benchmark::State& state) { time_peak(state, set); });
  const std::shared_ptr<float> weights = random_floats(rotating_floats);
  for (const Size& size : sizes) {
    add(fmt::format("{} x {} x {}", size.rows, size.columns, size.depth), ProductTimer(set, size, weights));
  }
  TableReporter reporter(set);
  benchmark::RunSpecifiedBenchmarks(&reporter);
}

}  // namespace
}  // namespace treadle::cpu

int main(int count, char** arguments) {
  // Shuffled repetitions let the peak and the products meet the same moods of the machine.
  std::string shuffle = "--benchmark_enable_random_interleaving=true";
  std::vector<char*> all(arguments, arguments + count);
  all.insert(all.begin() + 1, shuffle.data());
  ++count;
  benchmark::Initialize(&count, all.data());
  if (benchmark::ReportUnrecognizedArguments(count, all.data())) return 1;
  treadle::cpu::run_benchmarks();
  benchmark::Shutdown();
}
