// LinearAttention: each head keeps a matrix [key size, value size] that tokens decay, update and read in turn.
#include <cmath>

#include "ops/definition.h"
#include "ops/math/line_sums.h"
#include "ops/neural/choice.h"
#include "ops/neural/operators.h"
#include "ops/neural/optional_input.h"
#include "ops/neural/shape_checks.h"
#include "ops/work_meter.h"

namespace treadle {
namespace {

constexpr size_t past_state_input = 3;
constexpr size_t decay_input = 4;
constexpr size_t rate_input = 5;

// Checks an input [batch, length, width] whose width may be either of two.
void require_either_width(Inference& op, size_t input, Dim narrow, Dim wide) {
  if (!op.has_input(input)) return;
  const Dim width = require_rank(op, input, 3)[2];
  require_shape(op, input, {op.input(0).dim(0), op.input(0).dim(1), select(is_equal(width, narrow), narrow, wide)});
}

void infer_linear_attention(Inference& op) {
  const size_t rule = choice_index(op.attributes(), "update_rule", {"linear", "gated", "delta", "gated_delta"});
  op.require(op.has_input(decay_input) == (rule % 2 == 1), "the gated update rules, and only they, take decay");
  op.require(op.has_input(rate_input) == (rule >= 2), "the delta update rules, and only they, take beta");
  const int64_t query_heads = require_positive(op, "q_num_heads");
  const int64_t key_heads = require_positive(op, "kv_num_heads");
  const bool repeats_keys = op.attributes().integer("v_num_heads") != 0;
  const int64_t heads = repeats_keys ? require_positive(op, "v_num_heads") : key_heads;
  op.require(repeats_keys ? query_heads == key_heads && heads % key_heads == 0 : query_heads % key_heads == 0,
             "cannot pair {} heads of queries, {} of keys and {} of values", query_heads, key_heads, heads);
  const Dims& query = require_rank(op, 0, 3);
  const Dim key_size = floor_div(query[2], query_heads);
  const Dim value_size = floor_div(require_rank(op, 2, 3)[2], heads);
  op.require_at_most(1, min(key_size, value_size), "heads must not be empty");
  require_shape(op, 0, {query[0], query[1], query_heads * key_size});
  require_shape(op, 1, {query[0], query[1], key_heads * key_size});
  require_shape(op, 2, {query[0], query[1], heads * value_size});
  const Dims state{query[0], heads, key_size, value_size};
  require_shape(op, past_state_input, state);
  require_either_width(op, decay_input, heads, heads * key_size);
  require_either_width(op, rate_input, 1, heads);
  op.set_output(0, Dims{query[0], query[1], std::max(query_heads, heads) * value_size});
  op.set_output(1, state);
  op.set_output(2, Dims{query[0], query[1], heads, key_size, value_size});
}

// An input [tokens, parts, size], of which a smaller number of parts is shared by neighbours.
struct TokenParts {
  std::vector<double> values;
  int64_t parts;
  int64_t size;

  TokenParts(const TensorView& tensor, int64_t part_size)
      : values(read_or_fill(tensor, 0)), parts(tensor ? tensor.dim(2) / part_size : 0), size(part_size) {}

  const double* at(int64_t token, int64_t part, int64_t of) const {
    return &values[(token * parts + part * parts / of) * size];
  }
};

// Adds `factor` times `row` @ `matrix` to `sums`.
void add_read_out(double factor, std::span<const double> row, const double* matrix, std::span<double> sums) {
  for (const double element : row) {
    add_multiple(factor * element, matrix, sums.data(), std::ssize(sums));
    matrix += sums.size();
  }
}

void run_linear_attention(Launch& op) {
  const TensorView present = op.output(1);
  const int64_t length = op.input(0).dim(1);
  const int64_t heads = present.dim(1);
  const int64_t key_size = present.dim(2);
  const int64_t value_size = present.dim(3);
  const int64_t output_heads = op.output(0).dim(2) / value_size;
  const float stated_scale = op.attributes().real("scale");
  const double scale = stated_scale != 0 ? stated_scale : 1 / std::sqrt(static_cast<double>(key_size));
  const TokenParts queries(op.input(0), key_size);
  const TokenParts keys(op.input(1), key_size);
  const TokenParts values(op.input(2), value_size);
  const TokenParts decays(op.input(decay_input), 1);
  const TokenParts rates(op.input(rate_input), 1);
  std::vector<double> states = read_or_fill(op.input(past_state_input), present.size());
  std::vector<double> result(op.output(0).size());
  std::vector<double> snapshots;
  std::vector<double> update;
  WorkMeter meter(op);
  for (int64_t token = 0; token < present.dim(0) * length; ++token) {
    meter.add(output_heads * key_size * value_size);
    double* item_states = states.data() + token / length * present.size(1, 4);
    for (int64_t head = 0; head < heads; ++head) {
      double* state = item_states + head * key_size * value_size;
      const std::span<const double> key(keys.at(token, head, heads), key_size);
      for (int64_t row = 0; decays.parts > 0 && row < key_size; ++row) {
        const double decay = std::exp(*decays.at(token, head * key_size + row, heads * key_size));
        for (int64_t column = 0; column < value_size; ++column) state[row * value_size + column] *= decay;
      }
      update.assign(values.at(token, head, heads), values.at(token, head, heads) + value_size);
      if (rates.parts > 0) {
        add_read_out(-1, key, state, update);
        for (double& element : update) element *= *rates.at(token, head, heads);
      }
      for (const double element : key) {
        add_multiple(element, update.data(), state, value_size);
        state += value_size;
      }
    }
    for (int64_t head = 0; head < output_heads; ++head) {
      add_read_out(scale, std::span(queries.at(token, head, output_heads), key_size),
                   item_states + head * heads / output_heads * key_size * value_size,
                   std::span(&result[(token * output_heads + head) * value_size], value_size));
    }
    if (op.output(2)) snapshots.insert(snapshots.end(), item_states, item_states + present.size(1, 4));
  }
  write_from(result, op.output(0));
  write_from(states, present);
  if (op.output(2)) write_from(snapshots, op.output(2));
}

}  // namespace

void add_linear_attention(Registry& registry) {
  registry.add_operator({
      .name = "LinearAttention",
      .inputs = {required("query", dtypes::floats, 'T'), required("key", dtypes::floats, 'T'),
                 required("value", dtypes::floats, 'T'), optional("past_state", dtypes::floats),
                 optional("decay", dtypes::floats, 'T'), optional("beta", dtypes::floats, 'T')},
      .outputs = {required("output", dtypes::floats, 'T'), required("present_state", dtypes::floats),
                  optional("states", dtypes::floats)},
      .attributes = {{"chunk_size", 64},
                     required_attribute("kv_num_heads", AttributeKind::integer),
                     required_attribute("q_num_heads", AttributeKind::integer),
                     {"scale", 0.0F},
                     {"update_rule", "gated_delta"},
                     {"v_num_heads", 0}},
      .output_dtype = [](Inference& op,
                         size_t) { return op.input(op.has_input(past_state_input) ? past_state_input : 0).dtype; },
      .infer = infer_linear_attention,
      .reference = run_linear_attention,
      .is_heavy = true,
  });
}

}  // namespace treadle
