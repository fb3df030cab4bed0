#include "onnx/wire/import_limits.h"

#include "base/fail.h"

namespace treadle::onnx {

void require_nesting(int depth) {
  if (depth > max_nesting) fail<LimitError>("subgraphs and calls of functions nest more than {} deep", max_nesting);
}

void require_node_count(int64_t count) {
  if (count > max_nodes) fail<LimitError>("the model has more than {} nodes once its functions are inlined", max_nodes);
}

}  // namespace treadle::onnx
