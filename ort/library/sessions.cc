#include "library/sessions.h"

#include <algorithm>
#include <limits>
#include <thread>

#include "library/allocators.h"
#include "library/types.h"

// It may outlive its session.
struct OrtModelMetadata {
  treadle::OnnxDeclarations declared;
  std::map<std::string, std::string> custom;
};

namespace treadle::ort {
namespace {

OrtSession* new_session(const OrtEnv& environment, const OrtSessionOptions* given,
                        std::shared_ptr<const Source> source) {
  OrtSessionOptions options = given != nullptr ? *given : OrtSessionOptions();
  if (!options.has_own_threads) options.settings.threads = environment.threads;
  auto session = std::make_unique<OrtSession>(std::move(source), options.settings);
  for (const std::string& warning : session->warnings()) warn(environment, options, warning);
  if (options.wants_profile) warn(environment, options, "no profile is written; run `treadle profile` on the model");
  return session.release();
}

std::shared_ptr<const Source> source_at(std::string_view path) { return std::make_shared<const Source>(path); }

// The caller may free its bytes at once.
std::shared_ptr<const Source> source_from(const void* data, size_t size) {
  const std::span bytes = array_of(static_cast<const std::byte*>(data), size);
  const auto copy = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
  return std::make_shared<const Source>(*copy, copy);
}

void add_session_makers(OrtApi& api) {
  using Options = const OrtSessionOptions*;
  using Weights = OrtPrepackedWeightsContainer*;
  api.CreateSession = checked([](const OrtEnv& environment, std::string_view path, Options options, OrtSession*& out) {
    out = new_session(environment, options, source_at(path));
  });
  api.CreateSessionFromArray =
      checked([](const OrtEnv& environment, const void* data, size_t size, Options options, OrtSession*& out) {
        out = new_session(environment, options, source_from(data, size));
      });
  api.CreateSessionWithPrepackedWeightsContainer =
      checked([](const OrtEnv& environment, std::string_view path, Options options, Weights, OrtSession*& out) {
        out = new_session(environment, options, source_at(path));
      });
  api.CreateSessionFromArrayWithPrepackedWeightsContainer =
      checked([](const OrtEnv& environment, const void* data, size_t size, Options options, Weights, OrtSession*& out) {
        out = new_session(environment, options, source_from(data, size));
      });
  api.ReleaseSession = release;
}

const DeclaredValue& value_at(const std::vector<DeclaredValue>& values, size_t index) {
  if (index >= values.size())
    throw Failure(Status::fail,
                  "there is no value " + std::to_string(index) + " among " + std::to_string(values.size()));
  return values[index];
}

// The three slots that describe one of a session's lists.
template <auto List>
void add_description(decltype(OrtApi::SessionGetInputCount)& count, decltype(OrtApi::SessionGetInputName)& name,
                     decltype(OrtApi::SessionGetInputTypeInfo)& type) {
  count = checked([](const OrtSession& session, size_t& out) { out = (session.*List)().size(); });
  name = checked([](const OrtSession& session, size_t index, OrtAllocator& allocator, char*& out) {
    out = copy_text(allocator, value_at((session.*List)(), index).info.name).release();
  });
  type = checked([](const OrtSession& session, size_t index, OrtTypeInfo*& out) {
    out = new OrtTypeInfo(type_of(value_at((session.*List)(), index)));
  });
}

template <auto Field>
auto metadata_text() {
  return checked([](const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
    out = copy_text(allocator, metadata.declared.*Field).release();
  });
}

void add_metadata(OrtApi& api) {
  using Metadata = const OrtModelMetadata&;
  api.SessionGetModelMetadata = checked([](const OrtSession& session, OrtModelMetadata*& out) {
    out = new OrtModelMetadata{session.declarations(), session.metadata()};
  });
  api.ReleaseModelMetadata = release;
  api.ModelMetadataGetProducerName = metadata_text<&OnnxDeclarations::producer_name>();
  api.ModelMetadataGetGraphName = metadata_text<&OnnxDeclarations::graph_name>();
  api.ModelMetadataGetDomain = metadata_text<&OnnxDeclarations::domain>();
  api.ModelMetadataGetDescription = metadata_text<&OnnxDeclarations::doc_string>();
  api.ModelMetadataGetGraphDescription = metadata_text<&OnnxDeclarations::graph_doc_string>();
  api.ModelMetadataGetVersion = checked([](Metadata metadata, int64_t& out) {
    out = metadata.declared.model_version.value_or(std::numeric_limits<int64_t>::max());
  });
  api.ModelMetadataLookupCustomMetadataMap =
      checked([](Metadata metadata, OrtAllocator& allocator, std::string_view key, char*& out) {
        const auto found = metadata.custom.find(std::string(key));
        out = found != metadata.custom.end() ? copy_text(allocator, found->second).release() : nullptr;
      });
  api.ModelMetadataGetCustomMetadataMapKeys =
      checked([](Metadata metadata, OrtAllocator& allocator, char**& out, int64_t& count) {
        std::vector<Allocated<char>> keys;
        for (const auto& entry : metadata.custom) keys.push_back(copy_text(allocator, entry.first));
        out = allocate<char*>(allocator, keys.size()).release();
        count = std::ssize(keys);
        std::ranges::transform(keys, out, [](Allocated<char>& key) { return key.release(); });
      });
}

void add_runs(OrtApi& api) {
  using Names = const char* const*;
  api.Run =
      checked([](OrtSession& session, const OrtRunOptions* options, Names input_names, const OrtValue* const* inputs,
                 size_t input_count, Names output_names, size_t output_count, OrtValue** outputs) {
        run_call(session, {options, array_of(input_names, input_count), array_of(inputs, input_count),
                           array_of(output_names, output_count), array_of(outputs, output_count)});
      });
  // The caller keeps the session and all the arguments alive until the callback, which gets the status to release.
  api.RunAsync = checked([](OrtSession& session, const OrtRunOptions* options, Names input_names,
                            const OrtValue* const* inputs, size_t input_count, Names output_names, size_t output_count,
                            OrtValue** outputs, RunAsyncCallbackFn callback, void* argument) {
    if (callback == nullptr) fail_on_argument("the callback is null");
    const Call call{options, array_of(input_names, input_count), array_of(inputs, input_count),
                    array_of(output_names, output_count), array_of(outputs, output_count)};
    std::thread([&session, call, callback, argument] {
      OrtStatus* status = nullptr;
      try {
        run_call(session, call);
      } catch (...) {
        status = status_of_exception();
      }
      callback(argument, call.outputs.data(), status == nullptr ? call.outputs.size() : 0, status);
    }).detach();
  });
}

}  // namespace

void run_call(const OrtSession& session, const Call& call) {
  if (call.outputs.empty()) fail_on_argument("ask for at least one output");
  const std::vector<DeclaredValue>& declared = session.declarations().inputs;
  std::vector<Tensor> tensors(declared.size() + session.outputs().size());
  const std::span inputs = std::span(tensors).first(declared.size());
  const std::span results = std::span(tensors).subspan(declared.size());
  for (size_t index = 0; index < call.inputs.size(); ++index) {
    if (call.input_names[index] == nullptr || call.inputs[index] == nullptr)
      fail_on_argument("input " + std::to_string(index) + " or its name is null");
    const size_t position = session.input_position(call.input_names[index]);
    inputs[position] = to_input(*call.inputs[index], declared[position].info);
  }
  std::vector<size_t> wanted(call.outputs.size());
  std::vector<std::unique_ptr<OrtValue>> made(wanted.size());
  for (size_t index = 0; index < made.size(); ++index) {
    if (call.output_names[index] == nullptr)
      fail_on_argument("the name of output " + std::to_string(index) + " is null");
    const size_t position = wanted[index] = session.output_position(call.output_names[index]);
    const OrtValue* target = call.outputs[index];
    if (target != nullptr && is_plain(*target) && session.outputs()[position].info.kind == ValueKind::tensor)
      results[position] = target->tensor;
  }

  session.run(inputs, results, call.options != nullptr ? &call.options->termination : nullptr,
              {.output_positions = wanted});

  for (size_t index = 0; index < made.size(); ++index) {
    const size_t position = wanted[index];
    OrtValue result = from_output(results[position], session.outputs()[position].info);
    OrtValue* target = call.outputs[index];
    if (target == nullptr) {
      made[index] = std::make_unique<OrtValue>(std::move(result));
    } else if (target->kind == ONNX_TYPE_TENSOR) {
      copy_into(result, *target);
    } else {
      *target = std::move(result);
    }
  }
  for (size_t index = 0; index < made.size(); ++index) {
    if (made[index] != nullptr) call.outputs[index] = made[index].release();
  }
}

void add_sessions(OrtApi& api) {
  add_session_makers(api);
  add_description<&InferenceSession::inputs>(api.SessionGetInputCount, api.SessionGetInputName,
                                             api.SessionGetInputTypeInfo);
  add_description<&InferenceSession::outputs>(api.SessionGetOutputCount, api.SessionGetOutputName,
                                              api.SessionGetOutputTypeInfo);
  add_description<&InferenceSession::overridable_initializers>(api.SessionGetOverridableInitializerCount,
                                                               api.SessionGetOverridableInitializerName,
                                                               api.SessionGetOverridableInitializerTypeInfo);
  api.SessionGetMemoryInfoForInputs = api.SessionGetMemoryInfoForOutputs =
      checked([](const OrtSession&, const OrtMemoryInfo** out, size_t count) {
        std::ranges::fill(array_of(out, count), &host_memory());
      });
  // There is no profile, so its path is empty.
  api.SessionEndProfiling =
      checked([](OrtSession&, OrtAllocator& allocator, char*& out) { out = copy_text(allocator, "").release(); });
  api.SessionGetProfilingStartTimeNs = checked([](const OrtSession&, uint64_t& out) { out = 0; });
  add_metadata(api);
  add_runs(api);
}

}  // namespace treadle::ort
