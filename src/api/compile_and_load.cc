// The ways to a `Model`. All lead through the bytes of a model file.
#include <algorithm>
#include <array>
#include <utility>

#include "api/cache.h"
#include "api/implementation.h"
#include "base/fail.h"
#include "base/platform/float_mode.h"
#include "compiler/compile.h"
#include "compiler/placement.h"
#include "compiler/state/stages.h"
#include "graph/context.h"
#include "graph/infer.h"
#include "graph/input_types.h"
#include "graph/structure.h"
#include "model_file/model_file.h"
#include "onnx/importer.h"
#include "treadle/graph_builder.h"

namespace treadle {
namespace {

bool has_engine(std::span<const NamedEngine> engines, const std::string& name) {
  return std::any_of(engines.begin(), engines.end(), [&](const NamedEngine& entry) { return entry.name == name; });
}

// Starts the engines that a stored model names. One that is absent matters only if a node is placed on it.
std::vector<NamedEngine> engines_for(const StoredModel& stored, const LoadOptions& options) {
  std::vector<NamedEngine> engines;
  for (const std::string& name : stored.engines) {
    try {
      if (!has_engine(engines, name)) engines.push_back({name, options.registry.start_engine(name)});
    } catch (const ModelError& error) {
      bool is_needed = false;
      for_each_graph(*stored.model.graph, [&](const Graph& graph) {
        for (const Node& node : graph.nodes()) is_needed = is_needed || node.engine == name;
      });
      if (is_needed && options.fallback_engines.empty()) {
        fail<ModelError>(
            ErrorCode::engine_unavailable,
            "the model runs on the engine {}, which is not available: {}\nto run those nodes elsewhere, name fallback "
            "engines",
            quote(name), error.what());
      }
    }
  }
  std::vector<NamedEngine> preferred;
  for (const std::string& name : options.fallback_engines) {
    if (has_engine(preferred, name)) continue;
    const auto started =
        std::find_if(engines.begin(), engines.end(), [&](const NamedEngine& entry) { return entry.name == name; });
    preferred.push_back({name, started != engines.end() ? started->engine : options.registry.start_engine(name)});
  }
  std::copy_if(engines.begin(), engines.end(), std::back_inserter(preferred), [&](const NamedEngine& entry) {
    return std::count(options.fallback_engines.begin(), options.fallback_engines.end(), entry.name) == 0;
  });
  return preferred;
}

// Describes an output by its inferred type. A dimension keeps its declared name, unless it is simply an input's.
ValueInfo describe_output(const ValueInfo& declared, const Type& type) {
  if (type.dtype == DType::container) return {.name = declared.name, .dtype = type.item_dtype, .kind = type.kind};
  ValueInfo info{.name = declared.name, .dtype = type.dtype};
  if (!type.has_rank) return info;
  info.shape.emplace();
  for (const Dim dim : type.shape) {
    const size_t axis = info.shape->size();
    const Symbol* symbol = dim.is_constant() ? nullptr : dim.expression()->symbol;
    const std::string name =
        declared.shape && declared.shape->size() == type.shape.size() ? (*declared.shape)[axis].name : "";
    if (dim.is_constant()) {
      info.shape->emplace_back(dim.value());
    } else if (is_dimension_name(name) && (symbol == nullptr || !symbol->input)) {
      info.shape->emplace_back(name);
    } else {
      info.shape->emplace_back(dim.expression()->is_late ? "" : to_string(dim));
    }
  }
  return info;
}

// The type of a KV cache has its axes in the order of storage, which `link` undoes.
ValueInfo describe_input(ValueInfo info, const Type& type, const StateLink& link = {}) {
  for (size_t axis = 0; info.kind == ValueKind::tensor && info.shape && axis < type.shape.size(); ++axis) {
    if (type.shape[axis].is_constant()) (*info.shape)[link.origin_axis(axis)] = type.shape[axis].value();
  }
  return info;
}

std::shared_ptr<const Plan> make_plan(ModelGraph model, std::vector<NamedEngine> engines, bool preserves_inputs) {
  const auto typed = std::make_shared<ModelGraph>(std::move(model));
  const auto plan = std::make_shared<Plan>(typed, std::move(engines), preserves_inputs);
  Graph& graph = *typed->graph;
  assign_input_types(*typed);
  infer_graph(graph);
  analyze_state(*typed);
  build_plan(*plan, bind_kernels(graph, plan->engines));
  return plan;
}

std::shared_ptr<Model::Implementation> make_model(std::shared_ptr<ModelBytes> file, StoredModel stored,
                                                  std::vector<NamedEngine> engines, std::vector<std::string> warnings,
                                                  PassLog passes) {
  const std::shared_ptr<const Plan> plan =
      make_plan(std::move(stored.model), std::move(engines), /*preserves_inputs=*/false);
  const ModelGraph& source = plan->model;
  const Graph& graph = *source.graph;
  const auto model = std::make_shared<Model::Implementation>();
  for (size_t index = 0; index < source.fed_count(); ++index)
    model->inputs.push_back(describe_input(source.inputs[index].info, graph.inputs()[index]->type));
  if (const std::optional<size_t> index = source.cache_switch) model->inputs[*index].has_default = true;
  for (const StateLink& link : source.state) {
    const size_t index = source.fed_count() + model->state.size();
    model->state.push_back(describe_input(source.inputs[index].info, graph.inputs()[index]->type, link));
  }
  for (size_t index = 0; index < source.returned_count(); ++index)
    model->outputs.push_back(describe_output(source.outputs[index], graph.outputs()[index]->type));
  model->file = std::move(file);
  model->plan = plan;
  model->warnings = std::move(warnings);
  model->passes = std::move(passes.seen);
  model->declined = std::move(passes.declined);
  return model;
}

Model load_bytes(SharedBytes bytes, bool is_own, const LoadOptions& options, Texts warnings = {}, PassLog passes = {}) {
  const DefaultFloatMode float_mode;
  auto file = std::make_shared<ModelBytes>(std::move(bytes), is_own);
  StoredModel stored = read_model(*file, options.registry);
  std::vector<NamedEngine> engines = engines_for(stored, options);
  return Model(
      make_model(std::move(file), std::move(stored), std::move(engines), std::move(warnings), std::move(passes)));
}

using CompileStages = std::function<void(std::span<const NamedEngine>)>;

// Starts the engines, lets `compile` work on the graph with them, and loads the result.
std::shared_ptr<Model::Implementation> compile_and_load(ModelGraph& source, const CompileOptions& options,
                                                        const Registry& registry, const CompileStages& compile) {
  if (options.engines.empty()) fail<ModelError>("engines: name at least one of {}", quote_all(registry.engine_names()));
  std::vector<NamedEngine> engines;
  for (const std::string& name : options.engines) {
    if (!has_engine(engines, name)) engines.push_back({name, registry.start_engine(name)});
  }
  compile(engines);
  SharedBytes bytes = write_model(source, options.engines);
  auto file = std::make_shared<ModelBytes>(std::move(bytes), /*may_share=*/true);
  StoredModel stored = read_model(*file, source.graph->context()->registry);
  PassLog passes = std::move(source.graph->context()->passes);
  source.graph.reset();
  return make_model(std::move(file), std::move(stored), std::move(engines), std::move(source.warnings),
                    std::move(passes));
}

std::shared_ptr<Model::Implementation> compile_model(ModelGraph source, const CompileOptions& options) {
  const auto compile_trial = [&](ModelGraph& trial) {
    return Model(compile_and_load(trial, options, trial.graph->context()->registry,
                                  [&](std::span<const NamedEngine> engines) { compile_trial_graph(trial, engines); }));
  };
  return compile_and_load(source, options, options.registry, [&](std::span<const NamedEngine> engines) {
    compile_graph(source, options, engines, compile_trial);
  });
}

std::optional<Model> load_entry(const CacheEntry& entry) {
  std::optional<CachedModel> found = entry.find();
  if (!found) return std::nullopt;
  try {
    return load_bytes(std::move(found->file), /*is_own=*/true, {}, std::move(found->warnings),
                      std::move(found->passes));
  } catch (const ModelError&) {
    // Compiling either replaces a damaged entry, or fails with the error that the caller would get with no cache.
    return std::nullopt;
  }
}

// `file` is where the bytes came from, if from a file. Only the importer knows which external data a model names, so
// the caller looks in the cache for a model that has none, and this function for one that has some.
Model compile_onnx(const SharedBytes& onnx, const FileCopy* file, const CompileOptions& options) {
  const DefaultFloatMode float_mode;
  std::vector<FileCopy> data;
  ModelGraph source = import_onnx(onnx, file != nullptr ? std::optional(file->path) : std::nullopt, options.feedable,
                                  options.registry, &data);
  // Each copy is whole, but an export that ran between two of them would have left parts of two models.
  if (file != nullptr && !data.empty()) file->require_current();
  for (const FileCopy& part : data) part.require_current();
  if (!uses_cache(options)) {
    data.clear();
    return Model(compile_model(std::move(source), options));
  }
  std::vector<Hash> hashes = {chunked_hash(onnx.bytes)};
  for (const FileCopy& part : std::exchange(data, {})) hashes.push_back(chunked_hash(part.bytes));
  const CacheEntry entry(options, hashes);
  if (std::optional<Model> model = hashes.size() > 1 ? load_entry(entry) : std::nullopt) return *model;
  const std::shared_ptr<Model::Implementation> model = compile_model(std::move(source), options);
  entry.keep({model->file->whole(),
              model->warnings,
              {.disabled = {}, .seen = model->passes, .prefix = {}, .declined = model->declined}});
  return Model(model);
}

}  // namespace

std::shared_ptr<const Plan> plan_for_dumps(const Model::Implementation& model) {
  const DefaultFloatMode float_mode;
  StoredModel stored = read_model(model.file->whole(), model.plan->model.graph->context()->registry);
  return make_plan(std::move(stored.model), model.plan->engines, /*preserves_inputs=*/true);
}

std::shared_ptr<const Plan> edited_plan(const Model::Implementation& model, void (*edit)(ModelGraph&)) {
  StoredModel stored = read_model(model.file->whole(), model.plan->model.graph->context()->registry);
  edit(stored.model);
  return make_plan(std::move(stored.model), model.plan->engines, /*preserves_inputs=*/false);
}

Model compile(const std::filesystem::path& path, const CompileOptions& options) {
  const InputFile file(path);
  if (uses_cache(options)) {
    if (std::optional<Model> model = load_entry(CacheEntry(options, std::array{hash_file(file)}))) return *model;
  }
  // A mapping would end the process with SIGBUS if the file were cut short meanwhile.
  const FileCopy onnx = read_file(file);
  return compile_onnx(onnx, &onnx, options);
}

Model compile(std::span<const std::byte> onnx, const CompileOptions& options) {
  if (uses_cache(options)) {
    if (std::optional<Model> model = load_entry(CacheEntry(options, std::array{chunked_hash(onnx)}))) return *model;
  }
  return compile_onnx({onnx, nullptr}, nullptr, options);
}

Model compile(const GraphBuilder& builder, const CompileOptions& options) {
  const DefaultFloatMode float_mode;
  const ModelGraph& original = *builder.model_;
  if (!options.feedable.empty()) fail<ModelError>("feedable: a built model has no initialisers that are also inputs");
  check_graph(*original.graph);
  ModelGraph copy(original.graph->context()->registry);
  for (const ModelInput& input : original.inputs) copy.add_input(input);
  const Values results = copy_nodes(*original.graph, *copy.graph);
  for (size_t index = 0; index < results.size(); ++index) copy.add_output(original.outputs[index], results[index]);
  return Model(compile_model(std::move(copy), options));
}

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  const InputFile file(path);
  try {
    if (!options.mmap) return load_bytes(read_model_file(file, options.check_weights), /*is_own=*/true, options);
    const std::shared_ptr<const std::byte> mapping = file.map();
    return load_bytes(share_model_file({{mapping.get(), file.size()}, mapping}, options.check_weights),
                      /*is_own=*/false, options);
  } catch (const Error& error) {
    fail_at(error, "cannot load " + quote(path.string()), error.node());
  }
}

Model load(std::span<const std::byte> bytes, const LoadOptions& options) {
  return load_bytes(copy_model_file(bytes, options.check_weights), /*is_own=*/true, options);
}

Model load_in_place(std::span<const std::byte> bytes, std::shared_ptr<const void> owner, const LoadOptions& options) {
  if (reinterpret_cast<uintptr_t>(bytes.data()) % 64 != 0) return load(bytes, options);
  return load_bytes(share_model_file({bytes, std::move(owner)}, options.check_weights), /*is_own=*/false, options);
}

}  // namespace treadle
