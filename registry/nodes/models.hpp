// The models that a worker serves, and the ways in which a request can name one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

inline constexpr std::uint32_t kNoLengthLimit = UINT32_MAX;

// As its list of models says.
enum class Engine : std::uint8_t { unnamed, vllm, sglang, llama_cpp, other };
inline bool is_known(Engine engine) { return engine != Engine::unnamed && engine != Engine::other; }

// One entry of a worker's /v1/models.
struct Model {
  std::string id;
  std::string parent;  // The base model, if this is an adapter.
  std::string card;    // The worker's own JSON for it, if it sent one.
  std::string root;    // Where its weights are. Base models with one root share one cache.
  std::vector<std::string> aliases;
  std::uint32_t max_length = kNoLengthLimit;  // Of a prompt and its reply together, in tokens.
  Engine engine = Engine::unnamed;
};

// A model as a request names it.
struct ModelRequest {
  std::string_view name;     // The body's `model`; empty for the worker's only one.
  std::string_view adapter;  // An adapter that another field names.
};

// How well a worker's list answers a ModelRequest, from worst to best.
enum class ModelFit {
  none,
  on_demand,  // The name is not listed, but the engine may load it as an adapter on first use.
  base_only,  // The base model is listed, and the adapter is not.
  respelled,  // It is listed under another spelling: base:adapter, another letter case, or with ":latest".
  exact,
};

// What a ModelRequest means on one worker. The views point into the list and the request.
struct ModelMatch {
  ModelFit fit = ModelFit::none;
  std::string_view base;
  std::string_view adapter;
  std::string_view canonical;  // The first of the names under which the worker serves the base model.
};

class ModelList {
 public:
  ModelList() = default;
  explicit ModelList(std::vector<Model> models, bool loads_adapters = false);

  // An empty list is an unknown one.
  bool empty() const { return models_.empty(); }
  const std::vector<Model>& all() const { return models_; }
  // Equal for lists of the same models.
  std::uint64_t hash() const { return hash_; }
  Engine engine() const { return empty() ? Engine::unnamed : models_.front().engine; }
  // The longest sequence that any of its models takes.
  std::uint32_t max_length() const { return max_length_; }
  // Without a fit, the result repeats the request.
  ModelMatch match(const ModelRequest& request) const {
    // The usual case, which a decision meets several times for each candidate.
    if (!empty() && request.adapter.empty() && request.name == models_.front().id && models_.front().parent.empty())
      return {ModelFit::exact, models_.front().id, {}, models_.front().id};
    return search(request);
  }
  // The entry of the base model that serves the request; null if there is none.
  const Model* base_of(const ModelRequest& request) const { return find(names_, match(request).base); }
  // Makes a later match() quicker.
  void prefetch() const {
    __builtin_prefetch(names_.data());
    __builtin_prefetch(models_.data());
  }

 private:
  struct Name {
    std::string text;
    std::uint32_t model;
  };

  ModelMatch search(const ModelRequest& request) const;
  const Model* find(const std::vector<Name>& names, std::string_view name) const;

  std::vector<Model> models_;
  std::vector<Name> names_;               // Ids and aliases, sorted.
  std::vector<Name> tagged_names_;        // Ollama's name:tag in lower case, and without ":latest"; sorted.
  std::vector<std::uint32_t> canonical_;  // For each model, the first with its weights.
  std::uint64_t hash_ = 0;
  std::uint32_t max_length_ = kNoLengthLimit;
  bool loads_adapters_ = false;
};

}  // namespace kvroute
