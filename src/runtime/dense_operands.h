// What an observer sees of a launch with strided views: dense copies, made when it asks for them.
#pragma once

#include <optional>
#include <vector>

#include "engine_interface/strided_views.h"
#include "treadle/extend/storage_format.h"
#include "treadle/tensor.h"

namespace treadle {

// Gives a copy of a view's rows, one after another.
Tensor gather_view(const TensorView& view, const StorageFormat& format, int64_t pitch);

class DenseOperands final : public Operands {
 public:
  DenseOperands(const Operands& launch, const Pitches& pitches)
      : launch_(launch), pitches_(pitches), inputs_(pitches.inputs.size()), outputs_(pitches.outputs.size()) {}

  const Node& node() const override { return launch_.node(); }
  TensorView input(size_t index) const override;
  TensorView output(size_t index) const override;
  // Passes on what the observer has written to the outputs.
  void write_back() const;

 private:
  const Operands& launch_;
  const Pitches& pitches_;
  mutable std::vector<std::optional<Tensor>> inputs_;
  mutable std::vector<std::optional<Tensor>> outputs_;
};

}  // namespace treadle
