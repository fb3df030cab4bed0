// The bytes of a loaded model, whose large weights are held once in a process, however many models have them.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/file.h"

namespace treadle {

class ModelBytes : public std::enable_shared_from_this<ModelBytes> {
 public:
  // Only memory that Treadle has allocated may be shared, since the pages of a weight go back to the system once
  // another model has it, or none needs it. A mapping or a caller's memory is left alone.
  ModelBytes(SharedBytes file, bool may_share) : file_(std::move(file)), may_share_(may_share) {}

  // The weights that another model has are missing here, so only `weight` may read those.
  const SharedBytes& with_gaps() const { return file_; }
  // Gives memory with the bytes of this part of the file. It is for the one thread that reads the model.
  SharedBytes weight(std::span<const std::byte> stored);
  // Fills the gaps, which takes their memory again.
  SharedBytes whole();

 private:
  SharedBytes file_;
  bool may_share_;
  // The large weights, by their place in the file.
  std::map<const std::byte*, std::shared_ptr<const SharedBytes>> weights_;
  std::once_flag filled_;
};

}  // namespace treadle
