// The same as classify.cc, through the C API.
// Usage: treadle_example_classify_c examples/shapes/shapes.onnx
#include <stdio.h>
#include <stdlib.h>
#include <treadle/c_api.h>

static void check(treadle_status status) {
  if (status == TREADLE_OK) return;
  fprintf(stderr, "error: %s\n", treadle_last_error());
  exit(1);
}

int main(int count, char** arguments) {
  if (count != 2) {
    fputs("usage: treadle_example_classify_c shapes.onnx\n", stderr);
    return 2;
  }
  const treadle_range batch = {"batch", 1, 64};
  treadle_model* model;
  check(treadle_compile(arguments[1], &batch, 1, &model));
  treadle_session* session;
  check(treadle_session_create(model, 1, &session));

  // A square, with corners at (3, 3) and (12, 12).
  float pixels[16][16] = {{0}};
  for (int step = 3; step <= 12; ++step) pixels[3][step] = pixels[12][step] = pixels[step][3] = pixels[step][12] = 1;
  const int64_t shape[] = {1, 16, 16};
  const treadle_tensor image = {TREADLE_FLOAT32, 3, shape, pixels};

  const treadle_tensor* outputs;
  size_t output_count;
  check(treadle_session_run(session, &image, 1, &outputs, &output_count));
  const float* probabilities = outputs[0].data;
  int best = 0;
  for (int label = 1; label < outputs[0].shape[1]; ++label) {
    if (probabilities[label] > probabilities[best]) best = label;
  }
  const char* labels[] = {"circle", "square", "triangle", "cross"};
  printf("%s (%.0f%%)\n", labels[best], probabilities[best] * 100);

  treadle_session_free(session);
  treadle_model_free(model);
  return 0;
}
