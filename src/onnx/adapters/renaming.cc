// Operators that changed only their name, a default, or an attribute that had no effect.
#include <numeric>

#include "onnx/adapters/adapter.h"

namespace treadle::onnx {
namespace {

Values adapt_scatter(SourceNode& node) { return node.emit_as("ScatterElements"); }

Values adapt_concat(SourceNode& node) {
  node.set_default({"axis", 1});
  return node.emit();
}

Values adapt_recurrent(SourceNode& node) {
  node.attributes.erase("output_sequence");
  return node.emit();
}

Values adapt_hamming_window(SourceNode& node) {
  node.set_default({"alpha", 25.0 / 46});
  node.set_default({"beta", 21.0 / 46});
  return node.emit();
}

// The first LabelEncoder maps strings to their positions in a list, or back.
Values adapt_label_encoder(SourceNode& node) {
  Texts classes = node.attributes.texts("classes_strings");
  Integers positions(classes.size());
  std::iota(positions.begin(), positions.end(), 0);
  node.attributes.erase("classes_strings");
  node.attributes.set({"cats_strings", std::move(classes)});
  node.attributes.set({"cats_int64s", std::move(positions)});
  return node.emit_as("ai.onnx.ml.CategoryMapper");
}

}  // namespace

void add_renaming_adapters(AdapterTable& table) {
  table.push_back({"Scatter", adapt_scatter});
  table.push_back({"Concat", adapt_concat, 4});
  for (const char* op : {"RNN", "GRU", "LSTM"}) table.push_back({op, adapt_recurrent, 7});
  table.push_back({"HammingWindow", adapt_hamming_window, 29});
  table.push_back({"ai.onnx.ml.LabelEncoder", adapt_label_encoder, 2});
}

}  // namespace treadle::onnx
