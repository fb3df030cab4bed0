// What a shape rule sees and says.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "treadle/extend/attributes.h"
#include "treadle/extend/tensor_view.h"
#include "treadle/extend/type.h"

namespace treadle {

class Node;

// What stands for a `{}` in the message of a check. Dimensions are shown with the values of the run that fails.
struct MessagePart {
  enum class Kind : uint8_t { dim, dims, integers, text };

  Kind kind;
  Dim dim = {};
  std::span<const Dim> dims = {};
  std::span<const int64_t> integers = {};
  std::string_view text = {};

  MessagePart(Dim value) : kind(Kind::dim), dim(value) {}
  template <std::integral Integer>
  MessagePart(Integer value) : kind(Kind::dim), dim(value) {}
  MessagePart(const Dims& value) : kind(Kind::dims), dims(value) {}
  MessagePart(const Shape& value) : kind(Kind::integers), integers(value) {}
  MessagePart(const Integers& value) : kind(Kind::integers), integers(value) {}
  template <std::convertible_to<std::string_view> Text>
  MessagePart(const Text& value) : kind(Kind::text), text(value) {}
  MessagePart(DType value) : kind(Kind::text), text(name_of(value)) {}
};

// A rule is called on symbolic dimensions when a model is compiled and loaded. Where that leaves something open (an
// output not set, an `unknown_dim`, a value-dependent input that only the run supplies), it is called again during the
// run, on constants. It must answer in full then.
class Inference {
 public:
  struct State;
  explicit Inference(State& state) : state_(state) {}

  const Node& node() const;
  const Attributes& attributes() const;
  // Absent optional inputs keep their positions.
  size_t input_count() const;
  size_t output_count() const;
  bool has_input(size_t index) const;
  const Type& input(size_t index) const;
  // The element type is set before the rule is called.
  const Type& output(size_t index) const;
  // Whether this call is made during a run.
  bool is_running() const;

  // The data of a value-dependent input, or an empty view while it is not known. Asking for an input that is not
  // declared value-dependent is an error.
  TensorView data(size_t index) const;
  // Its elements as integers, if they are known constants.
  std::optional<Shape> integers(size_t index) const;
  // Its elements, if they are known at least symbolically.
  std::optional<Dims> elements(size_t index) const;

  // Setting an optional output that the node lacks does nothing.
  void set_output(size_t index, Dims shape);
  // Takes all of `type` but its elements.
  void set_output(size_t index, const Type& type);
  // Says that an integer or bool output, whose shape is set and constant, holds these values.
  void set_elements(size_t index, Dims elements);
  // The output is a container, whose size the kernel reports.
  void set_container(size_t index, ValueKind kind, DType item_dtype);

  // A size that this rule will know during the run.
  Dim unknown_dim(std::optional<Dim> at_most = {});
  Dims unknown_dims(int64_t rank);
  // A size that only the kernel knows, and reports through `Launch::resize_output`. If even the rank depends on data,
  // the rule of such an operator leaves the output unset.
  Dim data_dim(std::optional<Dim> at_most = {});

  // Checks. What is surely false fails at once; what cannot be proven is checked in every run.
  template <class... Parts>
  [[noreturn]] void fail(std::string_view message, const Parts&... parts) const {
    fail_with(message, {MessagePart(parts)...});
  }
  template <class... Parts>
  void require(bool condition, std::string_view message, const Parts&... parts) const {
    if (!condition) fail_with(message, {MessagePart(parts)...});
  }
  // Returns the simpler of the two.
  template <class... Parts>
  Dim require_equal(Dim a, Dim b, std::string_view message, const Parts&... parts) {
    return a == b ? a : check_equal(a, b, message, {MessagePart(parts)...});
  }
  template <class... Parts>
  void require_at_most(Dim a, Dim b, std::string_view message, const Parts&... parts) {
    if (!surely_at_most(a, b)) check_at_most(a, b, message, {MessagePart(parts)...});
  }
  // NumPy's broadcast of two shapes, checked.
  Dims broadcast(const Dims& a, const Dims& b);
  // Checks that `from` broadcasts to `to` without changing it.
  void require_broadcasts_to(const Dims& from, const Dims& to);
  // Checks that `axis` is in [-rank, rank), and returns it counted from the front.
  int64_t axis(int64_t axis, int64_t rank) const;

 private:
  using Parts = std::initializer_list<MessagePart>;
  [[noreturn]] void fail_with(std::string_view message, Parts parts) const;
  Dim check_equal(Dim a, Dim b, std::string_view message, Parts parts);
  void check_at_most(Dim a, Dim b, std::string_view message, Parts parts);

  State& state_;
};

}  // namespace treadle
