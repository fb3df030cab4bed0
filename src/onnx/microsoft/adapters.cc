#include "onnx/adapters/adapter.h"

namespace treadle::onnx {

void add_microsoft_adapters(AdapterTable& /*table*/) {}

}  // namespace treadle::onnx
