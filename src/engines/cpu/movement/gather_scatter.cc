// The gathers and scatters whose indices name single elements, or runs of them by their leading coordinates.
#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/movement/copier.h"
#include "engines/cpu/part.h"
#include "ops/math/wide_arithmetic.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/broadcast.h"

namespace treadle::cpu {
namespace {

constexpr int64_t address_batch = 256;

// Turns the indices of a launch into offsets in its data, checking each.
class Addresses {
 public:
  // `axis` is negative for tuples, which have `batch_rank` axes in common with the data.
  Addresses(const Launch& launch, int64_t axis, int64_t batch_rank, bool is_scatter)
      : data_(launch.input(0)), indices_(launch.input(1)), axis_(axis), batch_rank_(batch_rank) {
    if (axis_ < 0) return;
    // The indices of single elements are broadcast to the shape of a scatter's updates, or of a gather's result.
    const std::span<const int64_t> shape = (is_scatter ? launch.input(2) : launch.output(0)).shape;
    nest_axes(shape, broadcast_strides(indices_.shape, shape));
    indices_.shape = shape;
  }

  bool has_tuples() const { return axis_ < 0; }
  int64_t run_count() const { return indices_.size(0, indices_.rank() - (axis_ < 0 ? 1 : 0)); }
  int64_t run_length() const { return axis_ < 0 ? data_.size(batch_rank_ + indices_.dim(-1), data_.rank()) : 1; }
  // Two indices of single elements can name the same one only if they differ along this axis alone.
  AroundAxis around_axis() const { return {indices_, axis_}; }

  // Calls `visit(first run, offsets)` on batches that cover the runs in [begin, end).
  template <class Visit>
  void for_each_batch(int64_t begin, int64_t end, const Visit& visit) const {
    int64_t room[address_batch];
    for (int64_t first = begin; first < end; first += address_batch) {
      const std::span<int64_t> offsets(room, std::min(address_batch, end - first));
      if (indices_.dtype == DType::int64) {
        locate(indices_.as<int64_t>(), first, offsets);
      } else {
        locate(indices_.as<int32_t>(), first, offsets);
      }
      visit(first, offsets);
    }
  }

 private:
  // An axis of the broadcast indices. `stride` is in the data, and is 0 for the indexed axis.
  struct Axis {
    int64_t size = 1;
    int64_t stride = 0;
    int64_t index_stride = 0;
  };

  static int64_t inside(int64_t index, int64_t size) {
    if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) [[likely]]
      return index;
    return checked_index(index, size);
  }

  // Joins the axes that the data and the indices have in one stretch, so that the innermost loop is as long as it can
  // be.
  void nest_axes(std::span<const int64_t> shape, const Shape& index_strides) {
    for (int64_t axis = data_.rank() - 1, stride = 1; axis >= 0; stride *= data_.shape[axis--]) {
      const Axis next{shape[axis], axis == axis_ ? 0 : stride, index_strides[axis]};
      if (next.size == 1) continue;
      Axis& inner = nest_[std::max<int64_t>(depth_ - 1, 0)];
      if (depth_ > 0 && next.stride == inner.stride * inner.size &&
          next.index_stride == inner.index_stride * inner.size) {
        inner.size *= next.size;
      } else {
        nest_[depth_++] = next;
      }
    }
  }

  template <class Index>
  void locate(const Index* indices, int64_t first, std::span<int64_t> offsets) const {
    axis_ < 0 ? locate_tuples(indices, first, offsets) : locate_elements(indices, first, offsets);
  }

  template <class Index>
  void locate_tuples(const Index* indices, int64_t tuple, std::span<int64_t> offsets) const {
    const int64_t width = indices_.dim(-1);
    const int64_t tuples_in_batch = indices_.size(batch_rank_, indices_.rank() - 1);
    const int64_t length = run_length();
    const int64_t* sizes = data_.shape.data() + batch_rank_;
    indices += tuple * width;
    for (int64_t batch = tuple / tuples_in_batch; !offsets.empty(); ++batch) {
      const int64_t count = std::min(std::ssize(offsets), (batch + 1) * tuples_in_batch - tuple);
      if (width == 1) {
        const int64_t size = sizes[0];
        for (int64_t& offset : offsets.first(count)) offset = (batch * size + inside(*indices++, size)) * length;
      } else {
        for (int64_t& offset : offsets.first(count)) {
          int64_t run = batch;
          for (int64_t axis = 0; axis < width; ++axis) run = run * sizes[axis] + inside(*indices++, sizes[axis]);
          offset = run * length;
        }
      }
      tuple += count;
      offsets = offsets.subspan(count);
    }
  }

  template <class Index>
  void locate_elements(const Index* indices, int64_t element, std::span<int64_t> offsets) const {
    const int64_t extent = data_.shape[axis_];
    const int64_t axis_stride = data_.size(axis_ + 1, data_.rank());
    const Axis columns = nest_[0];
    std::array<int64_t, max_rank> place;
    place[0] = 0;
    int64_t start = 0;
    for (int64_t axis = 0, rest = element; axis < depth_; rest /= nest_[axis++].size) {
      place[axis] = rest % nest_[axis].size;
      if (axis == 0) continue;
      start += place[axis] * nest_[axis].stride;
      indices += place[axis] * nest_[axis].index_stride;
    }
    for (int64_t column = place[0]; !offsets.empty(); column = 0) {
      const int64_t count = std::min(std::ssize(offsets), columns.size - column);
      int64_t base = start + column * columns.stride;
      const Index* index = indices + column * columns.index_stride;
#pragma GCC unroll 4
      for (int64_t& offset : offsets.first(count)) {
        offset = base + inside(*index, extent) * axis_stride;
        index += columns.index_stride;
        base += columns.stride;
      }
      offsets = offsets.subspan(count);
      for (int64_t axis = 1; axis < depth_; ++axis) {
        start += nest_[axis].stride;
        indices += nest_[axis].index_stride;
        if (++place[axis] < nest_[axis].size) break;
        start -= place[axis] * nest_[axis].stride;
        indices -= std::exchange(place[axis], 0) * nest_[axis].index_stride;
      }
    }
  }

  TensorView data_;
  TensorView indices_;
  int64_t axis_;
  int64_t batch_rank_;
  // Innermost first.
  std::array<Axis, max_rank> nest_;
  int64_t depth_ = 0;
};

class IndexingKernel : public Kernel {
 public:
  IndexingKernel(const Node& node, InstructionSet set)
      : copier_(node, set),
        axis_(node.attributes.has("axis") ? std::optional(node.attributes.integer("axis")) : std::nullopt),
        batch_rank_(node.attributes.has("batch_dims") ? node.attributes.integer("batch_dims") : 0) {}

 protected:
  Addresses addresses_of(const Launch& launch, bool is_scatter) const {
    return {launch, axis_ ? from_front(*axis_, launch.input(0).rank()) : -1, batch_rank_, is_scatter};
  }

  // How many runs of this length are worth a thread's while. Finding a run takes as long as copying 16 bytes.
  int64_t grain_of(int64_t length) const { return divide_up(copy_grain, 16 + length * copier_.element_size()); }

  Copier copier_;

 private:
  std::optional<int64_t> axis_;
  int64_t batch_rank_;
};

class IndexedGatherKernel : public IndexingKernel {
 public:
  using IndexingKernel::IndexingKernel;

  void launch(Launch& launch) const override {
    const Addresses addresses = addresses_of(launch, /*is_scatter=*/false);
    const void* data = launch.input(0).data;
    void* output = launch.output(0).data;
    const int64_t length = addresses.run_length();
    launch.threads().run_ranges(addresses.run_count(), grain_of(length), [&](int64_t begin, int64_t end, int) {
      addresses.for_each_batch(begin, end, [&](int64_t first, std::span<const int64_t> offsets) {
        copier_.gather_runs(data, offsets, length, copier_.at(output, first * length));
      });
    });
  }
};

template <class T, T (*combine)(T, T)>
void combine_runs(const void* source, std::span<const int64_t> offsets, int64_t length, void* target) {
  const auto* update = static_cast<const T*>(source);
  auto* const totals = static_cast<T*>(target);
  if (length == 1) {
#pragma GCC unroll 4
    for (const int64_t offset : offsets) totals[offset] = combine(totals[offset], *update++);
    return;
  }
  // A block is read whole before it is written, so the compiler can use vectors without proving that nothing overlaps.
  constexpr int64_t block = 16 / sizeof(T);
  for (const int64_t offset : offsets) {
    T* total = totals + offset;
    int64_t left = length;
#pragma GCC unroll 2
    for (; left >= block; left -= block, total += block, update += block) {
      std::array<T, block> results;
#pragma GCC unroll 4
      for (int64_t lane = 0; lane < block; ++lane) results[lane] = combine(total[lane], update[lane]);
      std::memcpy(total, results.data(), sizeof(results));
    }
    for (; left > 0; --left, ++total) *total = combine(*total, *update++);
  }
}

template <class T>
RunCopy* combination_named(std::string_view reduction) {
  if (reduction == "add") return combine_runs<T, wrapping_add<T>>;
  if (reduction == "mul") return combine_runs<T, wrapping_multiply<T>>;
  if (reduction == "max") return combine_runs<T, larger_or_nan<T>>;
  return reduction == "min" ? combine_runs<T, smaller_or_nan<T>> : nullptr;
}

// It is null where the node's reduction, or its element type, has no such function.
RunCopy* combination_of(const Node& node) {
  const std::string& reduction = node.attributes.text("reduction");
  switch (node.output()->type.dtype) {
    case DType::float32: return combination_named<float>(reduction);
    case DType::float64: return combination_named<double>(reduction);
    case DType::int32: return combination_named<int32_t>(reduction);
    case DType::int64: return combination_named<int64_t>(reduction);
    default: return nullptr;
  }
}

// Indices may repeat. So threads share out the output, and each element gets its updates from one thread, in their
// order.
class ScatterKernel : public IndexingKernel {
 public:
  ScatterKernel(const Node& node, InstructionSet set) : IndexingKernel(node, set), combine_(combination_of(node)) {}

  bool may_overwrite(size_t input) const override { return input == 0; }

  void launch(Launch& launch) const override {
    const TensorView output = launch.output(0);
    const Addresses addresses = addresses_of(launch, /*is_scatter=*/true);
    const Call call{launch.threads(), addresses, launch.input(2).data, output, addresses.run_length()};
    const void* data = launch.input(0).data;
    if (data != output.data) copier_.copy(launch.threads(), {{output.size(), 1, 1}}, data, output.data);
    if (addresses.run_count() > 0) addresses.has_tuples() ? scatter_tuples(call) : scatter_elements(call);
  }

 private:
  struct Call {
    const Threads& threads;
    const Addresses& addresses;
    const void* updates;
    TensorView output;
    int64_t length;
  };

  void update(const Call& call, int64_t first_run, std::span<const int64_t> offsets) const {
    const void* runs = copier_.at(call.updates, first_run * call.length);
    if (combine_ != nullptr) return combine_(runs, offsets, call.length, call.output.data);
    copier_.scatter_runs(runs, offsets, call.length, call.output.data);
  }

  void update_range(const Call& call, int64_t begin, int64_t end) const {
    call.addresses.for_each_batch(
        begin, end, [&](int64_t first, std::span<const int64_t> offsets) { update(call, first, offsets); });
  }

  // Threads share the axes before the indexed one and, if those are too short, strips of the axes after it.
  void scatter_elements(const Call& call) const {
    // Narrower strips would spend their time on finding where they start.
    constexpr int64_t min_strip = 128;
    const AroundAxis indices = call.addresses.around_axis();
    const int64_t plane = indices.length * indices.inner;
    const int64_t strips =
        std::clamp<int64_t>(indices.inner / min_strip, 1, divide_up(call.threads.count(), indices.outer));
    const int64_t grain = divide_up(grain_of(1), plane / strips);
    call.threads.run_ranges(indices.outer * strips, grain, [&](int64_t begin, int64_t end, int) {
      if (strips == 1) return update_range(call, begin * plane, end * plane);
      for (int64_t piece = begin; piece < end; ++piece) {
        const Part strip = Part::of(indices.inner, strips, piece % strips);
        for (int64_t row = piece / strips * plane; row < (piece / strips + 1) * plane; row += indices.inner)
          update_range(call, row + strip.begin, row + strip.end);
      }
    });
  }

  // Each thread goes through all the tuples, and makes the updates that fall into its own range of the output. Longer
  // runs pay for more such passes.
  void scatter_tuples(const Call& call) const {
    constexpr int64_t run_bytes_per_pass = 32;
    const int64_t count = call.addresses.run_count();
    const int64_t targets = call.output.size() / call.length;
    const int64_t pieces = std::min({int64_t{call.threads.count()}, targets, count / grain_of(call.length),
                                     call.length * copier_.element_size() / run_bytes_per_pass});
    if (pieces <= 1) return update_range(call, 0, count);
    call.threads.run(pieces, [&](int64_t piece, int) {
      const Part own = Part::of(targets, pieces, piece).scaled(call.length, {0, call.output.size()});
      call.addresses.for_each_batch(0, count, [&](int64_t first, std::span<const int64_t> offsets) {
        // No branch depends on an index, since none could be predicted.
        std::array<uint16_t, address_batch> kept;
        size_t kept_count = 0;
        for (size_t run = 0; run < offsets.size(); ++run) {
          kept[kept_count] = static_cast<uint16_t>(run);
          kept_count += static_cast<uint64_t>(offsets[run] - own.begin) < static_cast<uint64_t>(own.size()) ? 1 : 0;
        }
        for (const uint16_t run : std::span(kept).first(kept_count)) update(call, first + run, offsets.subspan(run, 1));
      });
    });
  }

  RunCopy* combine_;
};

Verdict check_scatter(const Node& node) {
  if (node.attributes.text("reduction") == "none" || combination_of(node) != nullptr) return check_plain_formats(node);
  return Verdict::no("only replaces elements, or combines float32, float64, int32 or int64 ones in pairs");
}

}  // namespace

void add_gather_scatter_kernels(KernelTable& table) {
  for (const char* op : {"GatherElements", "BroadcastGatherElements", "GatherND"}) {
    table.push_back({op, dtypes::convertible, check_plain_formats, build_kernel<IndexedGatherKernel>});
  }
  for (const char* op : {"ScatterElements", "BroadcastScatterElements", "ScatterND"}) {
    table.push_back({op, dtypes::convertible, check_scatter, build_kernel<ScatterKernel>});
  }
}

}  // namespace treadle::cpu
