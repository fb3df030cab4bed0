// The operators, engines and passes that `compile` and `load` may use.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace treadle {

class Engine;
class Graph;
struct OpDefinition;

// A value: changing a copy changes nothing else, and copying is cheap. A later addition hides an earlier one of its
// name.
class Registry {
 public:
  // Makes an engine that is not yet initialised. It is given the registry in use.
  using EngineFactory = std::function<std::shared_ptr<Engine>(const Registry&)>;
  // Changes a graph with types and says whether it did. It is called on each subgraph too, before placement.
  struct Pass {
    std::string name;
    std::function<bool(Graph&)> run;
  };

  // The built-in operators and engines.
  Registry();
  static Registry empty();

  void add_operator(OpDefinition definition);
  void add_engine(const std::string& name, EngineFactory factory);
  void add_pass(Pass pass);
  // Loads a shared library and lets it add to this registry: see `treadle/extend/plugin.h`. A model file never does
  // this.
  void load_plugin(const std::string& path);
  // The options that an engine is initialised with.
  void set_engine_options(const std::string& engine, std::map<std::string, std::string> options);

  // Null if there is none.
  const OpDefinition* find_operator(std::string_view name) const;
  // Sorted by name.
  std::vector<const OpDefinition*> operators() const;
  // In the order they were added.
  std::vector<std::string> engine_names() const;
  // A new, initialised engine, which is finalised when the last pointer to it goes. Throws `ModelError` with the
  // reason.
  std::shared_ptr<Engine> start_engine(const std::string& name) const;
  const std::vector<Pass>& passes() const;

 private:
  struct Contents;
  explicit Registry(std::shared_ptr<Contents> contents);
  Contents& edit();

  std::shared_ptr<Contents> contents_;
};

}  // namespace treadle
