// Cuts a GEMM into blocks that stay in the second-level cache, and shares them among threads.
#include "engines/cpu/gemm/gemm.h"

#include <algorithm>
#include <cmath>

#include "engines/cpu/movement/copy_loops.h"
#include "engines/cpu/part.h"

namespace treadle::cpu {
namespace {

// A block of weights, the next one that is being fetched, and a block of rows share the second-level cache. Processors
// with AVX-512 have 1 MB of it or more, and many others half of that.
constexpr int64_t row_block_words(InstructionSet set) {
  return includes(set, InstructionSet::avx512) ? 64 << 10 : 32 << 10;
}
constexpr int64_t min_block_rows = 8 * tile_rows;
constexpr int64_t max_block_rows = 64 * tile_rows;
// Weights up to this size stay in the cache while the rows pass by, in small blocks.
constexpr int64_t resident_weight_words = 80 << 10;
constexpr int64_t passing_block_words = 16 << 10;
// Results wait for the epilogue's tail until it has rows this long, since each call of it costs a few vectors' work.
constexpr int64_t tail_panels = 4 * block_panels;
// Staged results fill most of the first-level cache.
constexpr int64_t staged_words = max_integer_block_rows * block_columns;
static_assert(max_integer_block_rows == max_quantized_block_rows);
constexpr int64_t max_staged_panels = staged_words / tile_rows / panel_width;

// The 4-bit GEMV takes all the columns of a piece at once, and reads their weights as a few streams. A stream is up to
// speed only after some kilobytes, so a thread's share is cut only into pieces of this many words.
constexpr int64_t min_streamed_words = 64 << 10;

bool streams_weights(const Gemm& gemm) {
  return gemm.rows() == 1 && gemm.row_quantization == nullptr && gemm.kernel->input == DType::int8 &&
         gemm.kernel->weights == DType::uint32;
}

// The stretch of the sum that one pass over the output adds: some whole runs, or a part of one.
struct Slice {
  std::span<const Run> runs;
  int64_t start;
  int64_t length;
};

// How rows and columns are cut into pieces for threads. Each thread reads all of one operand, so the larger one is what
// they share out.
class Pieces {
 public:
  Pieces(const Gemm& gemm, int64_t block_rows, int64_t workers)
      : rows_(gemm.rows()),
        tiles_(divide_up(rows_, tile_rows)),
        panels_(divide_up(gemm.columns, panel_width)),
        row_blocks_(divide_up(rows_, block_rows)) {
    const int64_t blocks = divide_up(panels_, block_panels);
    // Narrow blocks cost little where reading the weights takes the time, or where a share is wide, and they even the
    // shares out.
    const bool is_flat = tiles_ == 1 || workers > 2;
    unit_panels_ = is_flat ? 1 : block_panels / (blocks % workers == 0 ? 1 : 2);
    if (rows_ < gemm.columns && (is_flat || blocks >= workers)) {
      column_shares_ = std::min(workers, divide_up(panels_, unit_panels_));
    } else {
      row_blocks_ = std::min(round_up(row_blocks_, workers), tiles_);
    }
    // With a few pieces for each, a thread that finishes early can help the others.
    const int64_t wanted = workers > 1 ? 4 * workers : 1;
    parts_of_share_ = std::clamp<int64_t>(blocks / column_shares_, 1, divide_up(wanted, row_blocks_ * column_shares_));
    if (streams_weights(gemm)) {
      const int64_t share_words = panels_ * gemm.panel_stride / column_shares_;
      parts_of_share_ = std::clamp<int64_t>(share_words / min_streamed_words, 1, parts_of_share_);
    }
  }

  int64_t count() const { return column_shares_ * row_blocks_ * parts_of_share_; }

  template <class Compute>
  void compute(int64_t piece, const Compute& compute_rows) const {
    compute_rows(rows(piece), panels(piece));
  }

 private:
  Part rows(int64_t piece) const {
    return Part::of(tiles_, row_blocks_, piece / parts_of_share_ % row_blocks_).scaled(tile_rows, {0, rows_});
  }

  Part panels(int64_t piece) const {
    const Part share =
        Part::of(divide_up(panels_, unit_panels_), column_shares_, piece / (parts_of_share_ * row_blocks_))
            .scaled(unit_panels_, {0, panels_});
    return Part::of(divide_up(share.size(), block_panels), parts_of_share_, piece % parts_of_share_)
        .scaled(block_panels, share);
  }

  int64_t rows_;
  int64_t tiles_;
  int64_t panels_;
  int64_t row_blocks_;
  int64_t unit_panels_;
  int64_t column_shares_ = 1;
  int64_t parts_of_share_;
};

// The cut for many threads, where sharing out only rows or only columns would give each a thin slice that reads all of
// one operand. The output is cut into strips of columns, so wide that a thread's share is about square. The rows of all
// strips then make one line, which is cut evenly wherever the strips end.
class Strips {
 public:
  Strips(const Gemm& gemm, int64_t block_rows, int64_t workers)
      : rows_(gemm.rows()),
        tiles_(divide_up(rows_, tile_rows)),
        panels_(divide_up(gemm.columns, panel_width)),
        block_tiles_(block_rows / tile_rows) {
    const double area = static_cast<double>(rows_) * static_cast<double>(gemm.columns) / static_cast<double>(workers);
    // Integers are packed again for each strip, so theirs are wider.
    const double width = std::sqrt(area * (gemm.kernel->input == DType::float32 ? 1 : 4));
    const int64_t units = std::max<int64_t>(std::lround(width / gemm.kernel->columns), 1);
    strips_ = std::min(divide_up(gemm.columns, units * gemm.kernel->columns), panels_);
    // A piece has a block of rows at most, so a large GEMM has several for each thread.
    count_ = std::min(round_up(strips_ * divide_up(tiles_, block_tiles_), workers), strips_ * tiles_);
    is_useful_ = tiles_ > 1 && (strips_ < workers || 2 * workers > panels_);
  }

  // Otherwise there are so few rows that each thread does best with columns of its own.
  bool is_useful() const { return is_useful_; }
  int64_t count() const { return count_; }

  template <class Compute>
  void compute(int64_t piece, const Compute& compute_rows) const {
    // The line is measured in tiles of one panel.
    const Part own = Part::of(tiles_ * panels_, count_, piece);
    for (int64_t strip = own.begin / tiles_ * strips_ / panels_; strip < strips_; ++strip) {
      const Part panels = Part::of(panels_, strips_, strip);
      const int64_t start = panels.begin * tiles_;
      if (start >= own.end) return;
      const auto tile_at = [&](int64_t place) {
        return std::clamp<int64_t>((place - start + panels.size() / 2) / panels.size(), 0, tiles_);
      };
      for (int64_t first = tile_at(own.begin), end = tile_at(own.end); first < end; first += block_tiles_)
        compute_rows(Part{first, std::min(first + block_tiles_, end)}.scaled(tile_rows, {0, rows_}), panels);
    }
  }

 private:
  int64_t rows_;
  int64_t tiles_;
  int64_t panels_;
  int64_t block_tiles_;
  int64_t strips_;
  int64_t count_;
  bool is_useful_;
};

class BlockedGemm {
 public:
  explicit BlockedGemm(const Gemm& gemm)
      : gemm_(gemm),
        panels_(divide_up(gemm.columns, panel_width)),
        is_resident_(gemm.weights != nullptr && packed_size(gemm.depth(), gemm.columns) <= resident_weight_words) {
    if (gemm.row_quantization != nullptr && gemm.kernel->input == DType::int16)
      cuts_ = DepthCuts::every(gemm.run_length, gemm.row_quantization->format.block_size / 2);
    const int64_t max_depth = gemm.kernel->max_depth;
    if (gemm.depth() <= max_depth) return;
    cuts_ = DepthCuts(gemm.run_length, max_depth);
    run_groups_ = divide_up(std::ssize(gemm.runs), std::max<int64_t>(max_depth / gemm.run_length, 1));
  }

  void run(const GemmShare& share) const {
    if (share.parts > 1) return run_part(share.part, share.parts);
    const Threads& threads = share.threads;
    const int64_t rows = gemm_.rows();
    // In multiply-adds of floats. A word of integers takes about two, and scaling and rounding their sum about twelve.
    const int64_t column_work = gemm_.integers != nullptr ? 2 * gemm_.depth() + 12 : gemm_.depth() + 1;
    const int64_t work = std::max(rows * packed_size(column_work, gemm_.columns),
                                  weight_read_work * packed_size(gemm_.depth() + 1, gemm_.columns));
    const bool is_short = work < min_piece_work || (threads.count() == 1 && rows <= tile_rows);
    if (is_short && rows <= (packs_rows() ? tile_rows : max_block_rows)) {
      return compute_rows({0, rows}, {0, panels_}, 0);
    }
    const int64_t workers = std::clamp<int64_t>(work / min_piece_work, 1, threads.count());
    with_pieces(workers, [&](const auto& pieces) {
      (workers > 1 ? threads : threads.alone()).run(pieces.count(), [&](int64_t piece, int thread) {
        pieces.compute(piece, [&](Part own_rows, Part panels) { compute_rows(own_rows, panels, thread); });
      });
    });
  }

 private:
  void run_part(int64_t part, int64_t parts) const {
    with_pieces(parts, [&](const auto& pieces) {
      const Part own = Part::of(pieces.count(), parts, part);
      for (int64_t piece = own.begin; piece < own.end; ++piece)
        pieces.compute(piece, [&](Part rows, Part panels) { compute_rows(rows, panels, 0); });
    });
  }

  template <class Use>
  void with_pieces(int64_t workers, const Use& use) const {
    if (workers > 2) {
      if (const Strips strips(gemm_, block_rows(), workers); strips.is_useful()) return use(strips);
    }
    use(Pieces(gemm_, block_rows(), workers));
  }

  bool packs_rows() const { return gemm_.integers != nullptr || gemm_.row_quantization != nullptr; }
  int64_t slice_count() const { return run_groups_ * cuts_.count(); }

  Slice slice(int64_t index) const {
    if (slice_count() == 1) return {gemm_.runs, 0, gemm_.run_length};
    const Part runs = Part::of(std::ssize(gemm_.runs), run_groups_, index / cuts_.count());
    const int64_t cut = index % cuts_.count();
    return {gemm_.runs.subspan(runs.begin, runs.size()), cuts_.start(cut), cuts_.start(cut + 1) - cuts_.start(cut)};
  }

  // Whole rows let the tail run over a block at once. Weights that come from afar need many rows instead.
  int64_t staged_panels() const { return std::min(panels_, is_resident_ ? max_staged_panels : block_panels); }

  int64_t block_rows() const {
    if (gemm_.epilogue.is_staged) {
      return std::min(staged_words / (staged_panels() * panel_width) / tile_rows * tile_rows, max_integer_block_rows);
    }
    const int64_t row_words = divide_up(gemm_.depth(), slice_count()) + (is_resident_ ? gemm_.columns / 2 : 0);
    const int64_t rows = (is_resident_ ? passing_block_words : row_block_words(gemm_.kernel->features)) /
                         std::max<int64_t>(row_words, 1);
    return std::clamp(round_up(rows, tile_rows), min_block_rows,
                      packs_rows() ? max_integer_block_rows : max_block_rows);
  }

  // In words from the start of the weights.
  int64_t first_weight(const Slice& slice, int64_t panel) const {
    const int64_t first_row = slice.start + (slice.runs.empty() ? 0 : slice.runs.front().weight_row);
    return panel * gemm_.panel_stride + first_row * panel_width;
  }

  void locate_rows(Part rows, int64_t* input_offsets, int64_t* output_offsets) const {
    const RowAxis& inner = gemm_.row_axes.back();
    for (int64_t row = 0; row < rows.size();) {
      int64_t input = 0;
      int64_t output = gemm_.output_offset;
      int64_t rest = rows.begin + row;
      for (auto axis = gemm_.row_axes.rbegin(); rest > 0; rest /= axis->count, ++axis) {
        input += rest % axis->count * axis->input_stride;
        output += rest % axis->count * axis->output_stride;
      }
      const int64_t end = std::min(rows.size(), row + inner.count - (rows.begin + row) % inner.count);
      for (; row < end; ++row, input += inner.input_stride, output += inner.output_stride) {
        input_offsets[row] = input;
        output_offsets[row] = output;
      }
    }
  }

  void compute_rows(Part rows, Part panels, int thread) const {
    std::array<int64_t, max_block_rows> input_offsets;
    std::array<int64_t, max_block_rows> output_offsets;
    locate_rows(rows, input_offsets.data(), output_offsets.data());
    Block block{.input = gemm_.input,
                .input_offsets = input_offsets.data(),
                .output_offsets = output_offsets.data(),
                .rows = static_cast<int>(rows.size()),
                .runs = gemm_.runs,
                .run_length = gemm_.run_length,
                .panel_stride = gemm_.panel_stride,
                .blocks = gemm_.blocks,
                .requantization = gemm_.epilogue.requantization};
    // The weights that this thread is likely to need after these panels.
    const int64_t next_panel = rows.end < gemm_.rows() && panels.end == panels_ ? 0 : panels.end;
    if (gemm_.integers != nullptr) return compute_integers(block, panels, next_panel, thread);
    std::array<float, max_quantized_block_rows> row_scales;
    if (gemm_.row_quantization != nullptr) quantize_rows(block, input_offsets.data(), row_scales.data(), thread);
    if (streams_weights(gemm_)) return compute_streamed(block, panels);
    // A single row of tiles reads each weight once, and best in the order of memory.
    const int64_t width = rows.size() <= tile_rows && slice_count() > 1 ? block_panels : panels.size();
    for (int64_t first = panels.begin; first < panels.end; first += width) {
      const int64_t end = std::min(first + width, panels.end);
      compute_floats(block, {first, end}, end < panels.end ? end : next_panel);
    }
  }

  // Replaces the block's rows by packed integers.
  void quantize_rows(Block& block, int64_t* offsets, float* scales, int thread) const {
    const RowQuantization& job = *gemm_.row_quantization;
    auto* const scratch = reinterpret_cast<float*>(job.workspace + thread * job.workspace_stride);
    auto* const packed = reinterpret_cast<Word*>(scratch + job.format.padded_depth());
    const int64_t words = job.format.row_words();
    for (int row = 0; row < block.rows; ++row) {
      const float* source = static_cast<const float*>(block.input) + std::exchange(offsets[row], row * words);
      scales[row] = job.quantize(job.format, source, scratch, packed + row * words);
    }
    block.input = packed;
    block.row_scales = scales;
  }

  // Moves a block to the columns of up to `block_panels` panels.
  void place_columns(Block& block, int64_t panel, int64_t end_panel) const {
    const int64_t column = panel * panel_width;
    block.first_column = column;
    block.columns =
        static_cast<int>(std::min({column + block_columns, end_panel * panel_width, gemm_.columns}) - column);
    block.weights = word_at(gemm_.weights, panel * gemm_.panel_stride + block.first_row * panel_width);
    block.bias = word_at(gemm_.epilogue.bias, column);
    block.residual = word_at(gemm_.epilogue.residual, column);
    block.output = static_cast<std::byte*>(gemm_.epilogue.output) + column * block.output_size();
    if (gemm_.row_quantization == nullptr) return;
    block.starts = gemm_.row_quantization->starts + column;
    block.scales = gemm_.row_quantization->scales + column;
  }

  void finish_columns(const Block& block, int64_t first_panel, const void* staged = nullptr) const {
    const int64_t first = first_panel * panel_width;
    gemm_.epilogue.finish_rows({block.output_offsets, static_cast<size_t>(block.rows)}, first,
                               block.first_column + block.columns - first, staged);
  }

  void compute_streamed(Block& block, Part panels) const {
    block.activation = gemm_.epilogue.activation;
    // A last panel that is not whole goes by itself.
    const int64_t whole_end = std::clamp(gemm_.columns / panel_width, panels.begin, panels.end);
    for (const Part part : {Part{panels.begin, whole_end}, Part{whole_end, panels.end}}) {
      if (part.size() == 0) continue;
      place_columns(block, part.begin, part.end);
      block.columns = static_cast<int>(std::min(part.end * panel_width, gemm_.columns) - block.first_column);
      gemm_.kernel->compute(block);
      if (gemm_.epilogue.tail != nullptr) finish_columns(block, part.begin);
    }
  }

  void compute_floats(Block& block, Part panels, int64_t next_panel) const {
    const void* const input = block.input;
    int64_t unfinished = panels.begin;
    for (int64_t index = 0; index < slice_count(); ++index) {
      const Slice part = slice(index);
      const bool is_last = index + 1 == slice_count();
      const int64_t after_blocks =
          is_last ? first_weight(slice(0), next_panel) : first_weight(slice(index + 1), panels.begin);
      block.input = word_at(input, part.start);
      block.runs = part.runs;
      block.run_length = part.length;
      block.first_row = part.start;
      block.activation = is_last ? gemm_.epilogue.activation : Activation{};
      for (int64_t panel = panels.begin; panel < panels.end; panel += block_panels) {
        const int64_t end = std::min(panel + block_panels, panels.end);
        place_columns(block, panel, end);
        if (index > 0) {
          block.bias = nullptr;
          block.residual = static_cast<const float*>(block.output);
        }
        block.next_weights = (end < panels.end ? first_weight(part, end) : after_blocks) -
                             (panel * gemm_.panel_stride + part.start * panel_width);
        gemm_.kernel->compute(block);
        if (is_last && gemm_.epilogue.tail != nullptr && (end == panels.end || end - unfinished >= tail_panels)) {
          finish_columns(block, std::exchange(unfinished, end));
        }
      }
    }
    block.input = input;
  }

  // Integer sums are never sliced, so they are whole when they leave the registers.
  [[gnu::noinline]] void compute_integers(Block& rows, Part panels, int64_t next_panel, int thread) const {
    const IntegerBlocks blocks(*gemm_.integers, rows, panels.size() * panel_width, thread);
    const bool is_staged = gemm_.epilogue.is_staged;
    const int64_t width = is_staged ? staged_panels() : tail_panels * word_bytes / rows.output_size();
    alignas(buffer_alignment) std::array<float, staged_words> staged;
    std::array<int64_t, max_integer_block_rows> staged_offsets;
    rows.activation = gemm_.epilogue.activation;
    for (int64_t first = panels.begin; first < panels.end; first += width) {
      const int64_t end = std::min(first + width, panels.end);
      const int64_t columns = std::min(end * panel_width, gemm_.columns) - first * panel_width;
      for (int row = 0; row < rows.rows && is_staged; ++row) staged_offsets[row] = row * columns;
      for (int64_t panel = first; panel < end; panel += block_panels) {
        place_columns(rows, panel, end);
        rows.next_weights =
            (panel + block_panels < panels.end ? block_panels : next_panel - panel) * gemm_.panel_stride;
        Block block = rows;
        if (is_staged) {
          block.output = staged.data() + (panel - first) * panel_width;
          block.output_offsets = staged_offsets.data();
        }
        blocks.compute(block);
      }
      finish_columns(rows, first, is_staged ? staged.data() : nullptr);
    }
  }

  const Gemm& gemm_;
  int64_t panels_;
  bool is_resident_;
  int64_t run_groups_ = 1;
  DepthCuts cuts_{0, 1};
};

}  // namespace

void multiply(const Gemm& gemm, const GemmShare& share) {
  if (gemm.rows() > 0 && gemm.columns > 0) BlockedGemm(gemm).run(share);
}

void pack_panels(InstructionSet set, const float* matrix, int64_t depth, int64_t columns, int64_t depth_stride,
                 int64_t column_stride, float* panels) {
  PlaneCopy* const copy_plane = copy_loops_for(sizeof(float), set).copy_plane;
  for (int64_t column = 0; column < columns && depth > 0; column += panel_width, panels += depth * panel_width) {
    const int64_t width = std::min(panel_width, columns - column);
    if (width < panel_width) std::fill_n(panels, depth * panel_width, 0.0F);
    copy_plane({depth, depth_stride, panel_width}, {width, column_stride, 1}, matrix + column * column_stride, panels);
  }
}

}  // namespace treadle::cpu
