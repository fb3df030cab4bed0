// DotProductAttention, cut into blocks of one head's queries.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/arithmetic.h"
#include "engines/cpu/rows/attention_block.h"
#include "engines/cpu/rows/kernels.h"
#include "ops/transformer/dot_product_attention.h"

namespace treadle::cpu {
namespace {

// Where the rows of an operand lie, in elements. An axis of size 1 has the stride 0, and so broadcasts.
struct HeadRows {
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t length = 1;
  int64_t size = 1;
  int64_t start = 0;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  // How many heads of the queries share each of these.
  int64_t group = 1;

  int64_t offset(int64_t item, int64_t query_head, int64_t row) const {
    return start + item * batch_stride + (group == 1 ? query_head : query_head / group) * head_stride +
           row * row_stride;
  }
};

Dim head_size(Dim last_axis, const HeadLayout& layout) {
  return floor_div(layout.is_slice() ? layout.end - layout.begin : last_axis, std::max<int64_t>(layout.heads, 1));
}

// Copies `count` rows to `room`, one right after the other, and returns where they are now.
const float* gather_rows(const float* rows, int64_t stride, int64_t count, int64_t size, float* room) {
  for (int64_t row = 0; row < count; ++row) std::copy_n(rows + row * stride, size, room + row * size);
  return room;
}

HeadRows locate_head_rows(const TensorView& tensor, const HeadLayout& layout) {
  const auto size_of_axis = [&](int64_t axis) { return -axis <= tensor.rank() ? tensor.dim(axis) : 1; };
  HeadRows rows{.length = size_of_axis(-2), .size = size_of_axis(-1)};
  rows.row_stride = rows.size;
  if (layout.is_packed()) {
    rows.batch = tensor.dim(0);
    rows.heads = layout.heads;
    rows.start = layout.is_slice() ? layout.begin : 0;
    rows.size = head_size(rows.size, layout).value();
    rows.head_stride = rows.size;
    rows.batch_stride = rows.length * rows.row_stride;
  } else {
    rows.batch = size_of_axis(-4);
    rows.heads = size_of_axis(-3);
    rows.head_stride = rows.length * rows.size;
    rows.batch_stride = rows.heads * rows.head_stride;
  }
  if (rows.batch == 1) rows.batch_stride = 0;
  if (rows.heads == 1) rows.head_stride = 0;
  if (rows.length == 1) rows.row_stride = 0;
  return rows;
}

AttentionOptions attention_options(const Node& node) {
  const Attributes& attributes = node.attributes;
  const Value* mask = node.input(attention_input::mask);
  const std::string& zero_rows = attributes.text("zero_rows");
  AttentionOptions options{
      .softcap = attributes.real("softcap"),
      .mask_fill = attributes.real("mask_fill"),
      .mask_is_boolean = mask != nullptr && mask->type.dtype == DType::boolean,
      .left_window = attributes.integer("left_window"),
      .right_window = attributes.integer("right_window"),
  };
  if (attributes.has("scale")) options.scale = attributes.real("scale");
  if (zero_rows != "none") options.zero_rows = zero_rows == "nan" ? ZeroRows::nan : ZeroRows::masked;
  return options;
}

class AttentionKernel : public Kernel {
 public:
  AttentionKernel(const Node& node, InstructionSet set)
      : attend_(attend_function(set)),
        layouts_(read_head_layouts(node.attributes)),
        options_(attention_options(node)),
        has_scale_(node.attributes.has("scale")),
        merges_heads_(node.attributes.flag("merge_heads")) {
    const Type& k = node.input(attention_input::key)->type;
    const Type& v = node.input(attention_input::value)->type;
    if (k.rank() < 3 || v.rank() < 3) return;
    bound_.per_thread =
        workspace_bytes(k.dim(-2), head_size(k.dim(-1), layouts_[1]), head_size(v.dim(-1), layouts_[2]));
  }

  std::string args_format() const override { return "{i0}{i1}{i2}{i3}{i4}{i5}{o0}{ws1}{t}"; }
  WorkspaceBound workspace_bound() const override { return bound_; }

  void tile(Tiling& tiling) const override {
    auto& plan = tiling.parameters<Plan>();
    plan.q = locate_head_rows(tiling.input(0), layouts_[0]);
    plan.k = locate_head_rows(tiling.input(1), layouts_[1]);
    plan.v = locate_head_rows(tiling.input(2), layouts_[2]);
    plan.k.group = plan.q.heads / plan.k.heads;
    plan.v.group = plan.q.heads / plan.v.heads;
    plan.mask = locate_head_rows(tiling.input(attention_input::mask), {});
    plan.y = locate_head_rows(tiling.output(0), {.heads = merges_heads_ ? plan.q.heads : 0});
    plan.position_stride = tiling.input(attention_input::first_position).size() == 1 ? 0 : 1;
    plan.count_stride = tiling.input(attention_input::key_count).size() == 1 ? 0 : 1;
    plan.block = {.options = options_,
                  .q_stride = plan.q.row_stride,
                  .k_stride = plan.k.row_stride,
                  .v_stride = plan.v.row_stride,
                  .output_stride = plan.y.row_stride,
                  .mask_query_stride = plan.mask.row_stride,
                  .mask_key_stride = plan.mask.size == 1 ? 0 : 1,
                  .keys = plan.k.length,
                  .size = plan.k.size,
                  .value_size = plan.v.size};
    if (!has_scale_) plan.block.options.scale = 1 / std::sqrt(static_cast<float>(std::max<int64_t>(plan.k.size, 1)));
    // A sum over no keys is zero.
    if (plan.k.length == 0) plan.block.options.zero_rows = ZeroRows::masked;
    tiling.set_workspace(0, workspace_bytes(plan.k.length, plan.k.size, plan.v.size).value());
  }

  void launch(Launch& launch) const override {
    const Args& args = launch.args<Args>();
    const Plan& plan = *args.plan;
    const int64_t blocks = divide_up(plan.y.length, attention_block_queries);
    // About 2 us of multiply-adds. A block of few queries costs as much as one of eight.
    constexpr int64_t least_work = 1 << 16;
    const int64_t work = std::clamp<int64_t>(plan.y.length, 8, attention_block_queries) * (plan.k.length + 8) *
                         (plan.k.size + plan.v.size);
    launch.threads().run_ranges(
        plan.y.batch * plan.y.heads * blocks, divide_up(least_work, work), [&](int64_t begin, int64_t end, int thread) {
          auto* workspace = reinterpret_cast<float*>(launch.thread_workspace(args.workspace, thread));
          for (int64_t head = begin / blocks; head * blocks < end; ++head) {
            const int64_t first = std::max<int64_t>(begin - head * blocks, 0) * attention_block_queries;
            const int64_t last = std::min((end - head * blocks) * attention_block_queries, plan.y.length);
            attend_head(args, head / plan.y.heads, head % plan.y.heads, first, last, workspace);
          }
        });
  }

 private:
  struct Plan {
    HeadRows q, k, v, mask, y;
    int64_t position_stride;
    int64_t count_stride;
    // What all blocks have in common.
    AttentionBlock block;
  };

  struct Args {
    const float* q;
    const float* k;
    const float* v;
    const std::byte* mask;
    const int64_t* first_position;
    const int64_t* key_count;
    float* y;
    void* workspace;
    const Plan* plan;
  };

  // Room for a block's work, then for the gathered keys and values.
  Dim workspace_bytes(Dim keys, Dim size, Dim value_size) const {
    const Dim gathered = (layouts_[1].is_packed() ? size : 0) + (layouts_[2].is_packed() ? value_size : 0);
    return (attention_workspace(keys, size) + keys * gathered) * sizeof(float);
  }

  // The queries [first, last) of one head.
  void attend_head(const Args& args, int64_t item, int64_t head, int64_t first, int64_t last, float* workspace) const {
    const Plan& plan = *args.plan;
    AttentionBlock block = plan.block;
    block.k = args.k + plan.k.offset(item, head, 0);
    block.v = args.v + plan.v.offset(item, head, 0);
    if (args.key_count != nullptr)
      block.keys = std::clamp<int64_t>(args.key_count[item * plan.count_stride], 0, block.keys);
    // The rows of a packed operand lie pages apart and share few sets of the caches, which matters once they are read
    // again and again.
    if (last - first > 2 * attention_block_queries) {
      float* room = workspace + attention_workspace(block.keys, block.size);
      if (block.k_stride > block.size) {
        block.k = gather_rows(block.k, std::exchange(block.k_stride, block.size), block.keys, block.size, room);
        room += block.keys * block.size;
      }
      if (block.v_stride > block.value_size) {
        block.v =
            gather_rows(block.v, std::exchange(block.v_stride, block.value_size), block.keys, block.value_size, room);
      }
    }
    const int64_t position = args.first_position != nullptr ? args.first_position[item * plan.position_stride] : 0;
    for (int64_t query = first; query < last; query += attention_block_queries) {
      block.q = args.q + plan.q.offset(item, head, query);
      block.output = args.y + plan.y.offset(item, head, query);
      block.queries = std::min(attention_block_queries, last - query);
      block.position = saturating_add(position, query);
      if (args.mask != nullptr) {
        block.mask = args.mask + plan.mask.offset(item, head, query) * (options_.mask_is_boolean ? 1 : sizeof(float));
      }
      attend_(block, workspace);
    }
  }

  AttendFunction* attend_;
  HeadLayouts layouts_;
  AttentionOptions options_;
  bool has_scale_;
  bool merges_heads_;
  WorkspaceBound bound_;
};

}  // namespace

void add_attention_kernel(KernelTable& table) {
  table.push_back({.op = "DotProductAttention", .build = build_kernel<AttentionKernel>});
}

}  // namespace treadle::cpu
