// Compiles the model of shapes and asks it about a drawing.
// Usage: treadle_example_classify examples/shapes/shapes.onnx
#include <treadle/treadle.h>

#include <algorithm>
#include <array>
#include <cstdio>

int main(int count, char** arguments) {
  if (count != 2) {
    std::fputs("usage: treadle_example_classify shapes.onnx\n", stderr);
    return 2;
  }
  try {
    const treadle::Model model = treadle::compile(arguments[1], {.ranges = {{"batch", 1, 64}}});
    treadle::Session session(model, {.threads = 1});

    // A square, with corners at (3, 3) and (12, 12).
    constexpr int size = 16;
    const treadle::Tensor image(treadle::DType::float32, {1, size, size});
    const std::span<float> pixels = image.values<float>();
    for (int step = 3; step <= 12; ++step) {
      for (const int edge : {3, 12}) pixels[edge * size + step] = pixels[step * size + edge] = 1;
    }

    const treadle::Tensors outputs = session.run({{"image", image}});
    const std::span<float> probabilities = outputs.at("probabilities").values<float>();
    const auto best = std::ranges::max_element(probabilities);
    constexpr std::array labels = {"circle", "square", "triangle", "cross"};
    std::printf("%s (%.0f%%)\n", labels.at(best - probabilities.begin()), *best * 100);
    std::printf("no run can need more than %zu bytes\n", model.memory_bound(1).value_or(0));
  } catch (const treadle::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
