// Runs a chain of convolutions depth-first. Each thread takes a band of the last image's rows at a time, and computes
// just the rows of the earlier images that those need, which then stay in its second-level cache.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "runtime/executor.h"

namespace treadle {
namespace {

// These figures decide only whether and how a chain is cut, and so cannot change a result.
constexpr int64_t cached_band_bytes = int64_t{288} << 10;
// Each piece computes the rows around its start again. It must be so many times as tall as those.
constexpr int64_t min_rows_for_each_repeated = 8;

struct Stage {
  const BandKernel* kernel = nullptr;
  Launch* launch = nullptr;
  BandGeometry geometry = {};
  // These describe its output, and the place of its rows in a thread's memory.
  int64_t row_bytes = 0;
  int64_t offset = 0;

  int64_t window_rows(int64_t rows) const {
    return (rows - 1) * geometry.height.stride + (geometry.height.kernel - 1) * geometry.height.dilation + 1;
  }

  // The rows that it computes, if these are wanted.
  IndexRange covering(IndexRange rows) const {
    const int64_t height = geometry.height.output;
    const int64_t begin = std::clamp<int64_t>(rows.begin, 0, height) / geometry.granule * geometry.granule;
    return {begin, std::clamp(round_up(std::max<int64_t>(rows.end, 0), geometry.granule), begin, height)};
  }

  IndexRange rows_read(IndexRange rows) const {
    const int64_t begin = geometry.height.position(rows.begin, 0);
    return {begin, rows.size() > 0 ? begin + window_rows(rows.size()) : begin};
  }
};

class BandRun {
 public:
  void add(const Stage& stage) { stages_.push_back(stage); }

  // Says whether bands pay, and fit into the first image.
  bool plan(int64_t images, int64_t threads) {
    const Stage& first = stages_.front();
    const Stage& last = stages_.back();
    const int64_t room = images * first.geometry.height.output * first.row_bytes;
    if (room / threads < BandChain::min_bytes) return false;
    granules_ = divide_up(last.geometry.height.output, last.geometry.granule);
    band_rows_ = last.geometry.granule;
    while (band_rows_ < last.geometry.height.output && place_rows(2 * band_rows_) <= cached_band_bytes) band_rows_ *= 2;
    if (band_rows_ > 2 * last.geometry.granule && place_rows(band_rows_ * 3 / 2) <= cached_band_bytes)
      band_rows_ = band_rows_ * 3 / 2;
    thread_bytes_ = place_rows(band_rows_);

    int64_t repeated = 0;
    int64_t stride = 1;
    for (size_t index = stages_.size() - 1; index > 0; --index) {
      repeated = stages_[index].window_rows(repeated + 1) - stages_[index].geometry.height.stride +
                 stages_[index - 1].geometry.granule - 1;
      stride *= stages_[index].geometry.height.stride;
    }
    const int64_t min_rows = std::max(divide_up(min_rows_for_each_repeated * repeated, stride), band_rows_);
    const int64_t max_parts = std::max<int64_t>(last.geometry.height.output / min_rows, 1);
    const int64_t even_parts = threads / std::gcd(images, threads);
    // With a few pieces for each, a thread that finishes early can help the others.
    parts_ = threads == 1 ? 1 : even_parts * std::clamp<int64_t>(max_parts / even_parts / 2, 1, 4);
    return parts_ <= max_parts && threads * thread_bytes_ <= room / 2;
  }

  int64_t parts() const { return parts_; }

  void run_piece(int64_t piece, int thread, std::byte* memory, size_t workspace_stride) const {
    const Stage& last = stages_.back();
    const int64_t part = piece % parts_;
    const IndexRange own = last.covering(
        {granules_ * part / parts_ * last.geometry.granule, granules_ * (part + 1) / parts_ * last.geometry.granule});
    std::array<IndexRange, BandChain::max_steps> held{};
    for (int64_t row = own.begin; row < own.end; row += band_rows_) {
      if (thread == 0) last.launch->check_cancelled();
      std::array<IndexRange, BandChain::max_steps> wanted{};
      wanted[stages_.size() - 1] = {row, std::min(row + band_rows_, own.end)};
      for (size_t index = stages_.size() - 1; index > 0; --index)
        wanted[index - 1] = stages_[index - 1].covering(stages_[index].rows_read(wanted[index]));
      Band band{.image = piece / parts_, .workspace_offset = thread * workspace_stride};
      for (size_t index = 0; index < stages_.size(); ++index) {
        const Stage& stage = stages_[index];
        band.input = std::exchange(band.output, nullptr);
        band.rows = wanted[index];
        if (&stage != &last) keep_rows(stage, memory + thread * thread_bytes_ + stage.offset, held[index], band);
        if (band.rows.size() > 0) stage.kernel->launch_band(*stage.launch, band);
      }
    }
  }

 private:
  // Gives each stage room for its rows of a band this tall, and returns the bytes of all.
  int64_t place_rows(int64_t rows) {
    int64_t bytes = 0;
    for (size_t index = stages_.size() - 1; index > 0; --index) {
      Stage& source = stages_[index - 1];
      const int64_t granule = source.geometry.granule;
      rows = std::min(round_up(stages_[index].window_rows(rows) + granule - 1, granule), source.geometry.height.output);
      source.offset = bytes;
      bytes += static_cast<int64_t>(aligned_size(rows * source.row_bytes));
    }
    return bytes;
  }

  // Moves the rows that the last band shares with this one to the front, and leaves in the band what is missing.
  static void keep_rows(const Stage& stage, std::byte* rows, IndexRange& held, Band& band) {
    const IndexRange wanted = band.rows;
    const int64_t kept =
        wanted.begin >= held.begin ? std::clamp<int64_t>(held.end - wanted.begin, 0, wanted.size()) : 0;
    if (kept > 0) std::memmove(rows, rows + (wanted.begin - held.begin) * stage.row_bytes, kept * stage.row_bytes);
    held = wanted;
    band.rows.begin += kept;
    const int64_t before = (band.image * stage.geometry.height.output + wanted.begin) * stage.row_bytes;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the image's first row would lie outside the buffer
    band.output = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(rows) - before);
  }

  InlineVector<Stage, BandChain::max_steps> stages_;
  int64_t granules_ = 0;
  int64_t band_rows_ = 0;
  int64_t thread_bytes_ = 0;
  // Each image is cut into this many pieces.
  int64_t parts_ = 1;
};

}  // namespace

bool Executor::run_bands(const BandChain& chain) {
  for (position_ = chain.first; position_ < chain.end; ++position_) {
    if (steps_[position_].is_dirty) prepare(position_);
  }
  position_ = chain.first;
  BandRun run;
  size_t workspace_bytes = 0;
  for (Index position = chain.first; position < chain.end; ++position) {
    StepState& state = steps_[position];
    // Each stream has a workspace of its own.
    if (state.is_empty || plan_.steps[position].stream != plan_.steps[chain.first].stream) return false;
    workspace_bytes = std::max(workspace_bytes, state.workspace_bytes[1]);
    const BandKernel* kernel = chain.kernels[position - chain.first];
    const BandGeometry geometry = kernel->band_geometry(state);
    if (geometry.needs_whole_input && position > chain.first) return false;
    const TensorView image = state.output(0);
    run.add({kernel, &state, geometry, image.dim(1) * image.dim(3) * static_cast<int64_t>(size_of(image.dtype))});
  }
  StepState& first = steps_[chain.first];
  const TensorView image = first.output(0);
  if (!run.plan(image.dim(0), first.threads().count())) return false;
  chain.kernels.front()->start_bands(first);
  first.threads().run(image.dim(0) * run.parts(), [&](int64_t piece, int thread) {
    run.run_piece(piece, thread, image.as<std::byte>(), workspace_bytes / first.threads().count());
  });
  check_interruption();
  return true;
}

}  // namespace treadle
