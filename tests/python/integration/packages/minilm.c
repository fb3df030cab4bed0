// Runs MiniLM on "hello world" through ONNX Runtime's C API, and prints the build's name and the output.
#include <onnxruntime_c_api.h>
#include <stdio.h>

static const OrtApi* api;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", api->GetErrorMessage(status));
  exit(1);
}

int main(int count, char** words) {
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv* environment;
  OrtSessionOptions* options;
  OrtSession* session;
  OrtMemoryInfo* memory;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "minilm", &environment));
  check(api->CreateSessionOptions(&options));
  if (api->CreateSession(environment, "absent.onnx", options, &session) == NULL) return 1;
  check(api->CreateSession(environment, words[count - 1], options, &session));
  check(api->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));

  const char* names[] = {"input_ids", "attention_mask", "token_type_ids", "last_hidden_state"};
  int64_t data[3][4] = {{101, 7592, 2088, 102}, {1, 1, 1, 1}, {0}}, shape[] = {1, 4};
  OrtValue* values[4] = {0};
  for (int index = 0; index < 3; ++index) {
    check(api->CreateTensorWithDataAsOrtValue(memory, data[index], sizeof data[index], shape, 2,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &values[index]));
  }
  check(api->Run(session, NULL, names, (const OrtValue* const*)values, 3, names + 3, 1, values + 3));

  float* output;
  check(api->GetTensorMutableData(values[3], (void**)&output));
  puts(api->GetBuildInfoString());
  for (int index = 0; index < 4 * 384; ++index) printf("%.9g\n", output[index]);
}
