// Makes a plain C++ class a strategy:
//
//   struct Mine {
//     double weight = 1;
//     void parameters(kvr::Parameters& p) { p.number("weight", weight, 0, 10, "What it weighs"); }
//     kvr::Decision select(const kvr::Context& context) { ... }
//   };
//   KVR_STRATEGY(Mine, "mine", "One line on what it does")
//
// Only `select` is required. The other members are those of kvr_strategy, and are used if they exist:
//
//   void start();                                               // After the parameters are set; throw to refuse them.
//   void placed(const kvr::Context&, const kvr_placement&);
//   void first_token(const kvr_progress&);
//   void done(const kvr_progress&);
//   void node_joined(std::uint32_t kind, const kvr_node&);
//   void node_left(std::uint32_t kind, const kvr_node&);
//   std::string debug_json() const;
//   static constexpr std::uint32_t kFlags = KVR_FLAG_SHORTLIST;
//
// A stage is made by KVR_STAGE, and has a `filter`, a `score` or both in place of `select`. Each is asked about one
// worker at a time, or about all at once:
//
//   bool filter(const kvr::Context&, std::uint32_t worker);   // Whether it may be used. With none, a request waits.
//   double score(const kvr::Context&, std::uint32_t worker);  // The seconds of delay to add.
//   void filter(const kvr::Context&, kvr_filtering&);
//   void score(const kvr::Context&, kvr_scoring&);
//
// Any of them may throw; the exception stops here.
#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "kvroute/context.hpp"

namespace kvr {

// Binds members to config keys. A member's initial value is its default. Names must be string literals.
class Parameters {
 public:
  explicit Parameters(const kvr_config* config = nullptr) : config_(config) {}

  void number(const char* name, double& value, double min, double max, const char* description) {
    bind(KVR_PARAM_NUMBER, name, value, min, max, description);
  }
  void integer(const char* name, std::int64_t& value, double min, double max, const char* description) {
    bind(KVR_PARAM_INTEGER, name, value, min, max, description);
  }
  void flag(const char* name, bool& value, const char* description) {
    bind(KVR_PARAM_FLAG, name, value, 0, 1, description);
  }
  void text(const char* name, std::string& value, const char* description) {
    if (config_ != nullptr) value = view(config_->texts[declared_.size()]);
    declared_.push_back({sizeof(kvr_param), KVR_PARAM_TEXT, name, description, 0, 0, 0, value.c_str()});
  }
  // Its default is empty. A plugin that has one needs ABI 1.1, and says so by itself.
  void list(const char* name, std::vector<std::string>& items, const char* description) {
    items.clear();
    for (auto rest = config_ != nullptr ? view(config_->texts[declared_.size()]) : ""; !rest.empty();
         rest.remove_prefix(items.back().size() + 1))
      items.emplace_back(rest.substr(0, rest.find('\n')));
    declared_.push_back({sizeof(kvr_param), KVR_PARAM_LIST, name, description, 0, 0, 0, ""});
  }

  const std::vector<kvr_param>& declared() const { return declared_; }

 private:
  template <class T>
  void bind(std::uint32_t type, const char* name, T& value, double min, double max, const char* description) {
    if (config_ != nullptr) value = static_cast<T>(config_->numbers[declared_.size()]);
    declared_.push_back({sizeof(kvr_param), type, name, description, static_cast<double>(value), min, max, nullptr});
  }

  const kvr_config* config_;
  std::vector<kvr_param> declared_;
};

// State for each worker, by slot. Call `joined` from node_joined.
template <class T>
class PerWorker {
 public:
  void joined(std::uint32_t kind, const kvr_node& node, T initial = {}) {
    if (kind != KVR_NODE_WORKER) return;
    if (node.slot >= values_.size()) values_.resize(node.slot + 1);
    values_[node.slot] = {node.generation, std::move(initial)};
  }
  T& operator[](const kvr_worker& worker) { return values_[worker.node.slot].second; }
  const T& operator[](const kvr_worker& worker) const { return values_[worker.node.slot].second; }
  // For the worker of a kvr_progress. Null if another has taken its slot since.
  T* find(const kvr_node& node) {
    return values_[node.slot].first == node.generation ? &values_[node.slot].second : nullptr;
  }

 private:
  std::vector<std::pair<std::uint32_t, T>> values_;
};

// `text` as a JSON string, for `debug_json`.
inline std::string quoted(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < 0x20) {
      out.append("\\u00").append(1, "01"[c / 16]).append(1, "0123456789abcdef"[c % 16]);
    } else {
      out.append(c == '"' || c == '\\' ? "\\" : "").append(1, c);
    }
  }
  return out + '"';
}

namespace detail {

template <class S, bool kIsStage>
class Adapter {
 public:
  Adapter(const char* name, const char* description) {
    bind(defaults_, parameters_);
    for (const kvr_param& param : parameters_.declared()) params_.push_back(&param);
    table_.struct_size = sizeof(kvr_strategy);
    table_.abi_major = KVR_ABI_MAJOR;
    const bool has_list = std::ranges::count(parameters_.declared(), KVR_PARAM_LIST, &kvr_param::type) != 0;
    table_.abi_minor = std::max(KVR_NEEDS_MINOR, kIsStage || has_list ? 1U : 0U);
    if constexpr (requires { S::kFlags; }) table_.flags = S::kFlags;
    table_.name = name;
    table_.description = description;
    table_.params = params_.data();
    table_.param_count = static_cast<std::uint32_t>(params_.size());
    table_.create = create;
    table_.destroy = [](void* self) { delete static_cast<Instance*>(self); };
    if constexpr (kIsStage) {
      add_hooks();
    } else {
      table_.select = select;
    }
    add_optional_calls();
  }

  const kvr_strategy* table() const { return &table_; }

 private:
  struct Instance {
    const kvr_host* host = nullptr;
    S strategy{};
  };

  static void bind(S& strategy, Parameters& parameters) {
    if constexpr (requires { &S::parameters; }) strategy.parameters(parameters);
  }

  template <class Call>
  static kvr_status guarded(void* self, Call call) noexcept {
    Instance& instance = *static_cast<Instance*>(self);
    try {
      call(instance.strategy, *instance.host);
      return KVR_OK;
    } catch (const std::exception& error) {
      instance.host->log(instance.host, KVR_LOG_FAULT, str(error.what()));
    } catch (...) {
      instance.host->log(instance.host, KVR_LOG_FAULT, str("unknown exception"));
    }
    return KVR_ERROR;
  }

  static kvr_status create(const kvr_config* config, const kvr_host* host, const kvr_writer* error, void** self) {
    try {
      auto instance = std::make_unique<Instance>();
      instance->host = host;
      Parameters parameters(config);
      bind(instance->strategy, parameters);
      if constexpr (requires { &S::start; }) instance->strategy.start();
      *self = instance.release();
      return KVR_OK;
    } catch (const std::exception& thrown) {
      error->write(error->sink, str(thrown.what()));
    } catch (...) {
      error->write(error->sink, str("unknown exception"));
    }
    return KVR_ERROR;
  }

  static kvr_status select(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_decision* out) {
    return guarded(self, [&](S& strategy, const kvr_host& host) {
      const Decision decision = strategy.select(Context(host, *candidates, context));
      out->action = decision.action;
      out->worker = decision.worker;
      out->kdn = decision.kdn;
      out->word = decision.word;
      out->priority = decision.priority;
      out->retry_s = decision.retry_s;
      out->flags = decision.flags;
      if (out->struct_size < sizeof *out) return;
      out->prefill_worker = decision.prefill_worker;
      out->kv_source = decision.kv_source;
    });
  }

  void add_hooks() {
    constexpr bool kFilters = requires { &S::filter; }, kScores = requires { &S::score; };
    static_assert(kFilters || kScores, "a stage needs one public member called filter, or one called score");
    if constexpr (kFilters) {
      table_.filter = [](void* self, const kvr_candidates* candidates, kvr_context* handle, kvr_filtering* out) {
        return guarded(self, [&](auto& s, const kvr_host& host) {
          const Context context(host, *candidates, handle);
          if constexpr (requires { s.filter(context, *out); }) {
            s.filter(context, *out);
          } else {
            for (std::uint32_t i = 0; i < context.worker_count(); ++i) out->keep[i] = s.filter(context, i) ? 1 : 0;
          }
        });
      };
    }
    if constexpr (kScores) {
      table_.score = [](void* self, const kvr_candidates* candidates, kvr_context* handle, kvr_scoring* out) {
        return guarded(self, [&](auto& s, const kvr_host& host) {
          const Context context(host, *candidates, handle);
          if constexpr (requires { s.score(context, *out); }) {
            s.score(context, *out);
          } else {
            for (std::uint32_t i = 0; i < context.worker_count(); ++i) out->delay_s[i] = s.score(context, i);
          }
        });
      };
    }
  }

  void add_optional_calls() {
    if constexpr (requires { &S::placed; }) {
      table_.placed = [](void* self, const kvr_candidates* candidates, kvr_context* context, const kvr_placement* at) {
        guarded(self, [&](S& s, const kvr_host& host) { s.placed(Context(host, *candidates, context), *at); });
      };
    }
    if constexpr (requires { &S::first_token; }) {
      table_.first_token = [](void* self, const kvr_progress* progress) {
        guarded(self, [&](S& s, const kvr_host&) { s.first_token(*progress); });
      };
    }
    if constexpr (requires { &S::done; }) {
      table_.done = [](void* self, const kvr_progress* progress) {
        guarded(self, [&](S& s, const kvr_host&) { s.done(*progress); });
      };
    }
    if constexpr (requires { &S::node_joined; }) {
      table_.node_joined = [](void* self, std::uint32_t kind, const kvr_node* node) {
        guarded(self, [&](S& s, const kvr_host&) { s.node_joined(kind, *node); });
      };
    }
    if constexpr (requires { &S::node_left; }) {
      table_.node_left = [](void* self, std::uint32_t kind, const kvr_node* node) {
        guarded(self, [&](S& s, const kvr_host&) { s.node_left(kind, *node); });
      };
    }
    if constexpr (requires { &S::debug_json; }) {
      table_.debug_json = [](void* self, const kvr_writer* out) {
        guarded(self, [&](S& s, const kvr_host&) { out->write(out->sink, str(s.debug_json())); });
      };
    }
  }

  S defaults_{};  // Owns the default texts that the parameter list points to.
  Parameters parameters_;
  std::vector<const kvr_param*> params_;
  kvr_strategy table_{};
};

template <class S, bool kIsStage = false>
const kvr_strategy* entry(const char* name, const char* description) noexcept {
  try {
    static const Adapter<S, kIsStage> adapter(name, description);
    return adapter.table();
  } catch (...) {
    return nullptr;
  }
}

}  // namespace detail
}  // namespace kvr

#define KVR_STRATEGY(Class, name, description)                            \
  extern "C" const kvr_strategy* kvr_strategy_entry(uint32_t, uint32_t) { \
    return kvr::detail::entry<Class>(name, description);                  \
  }

#define KVR_STAGE(Class, name, description)                               \
  extern "C" const kvr_strategy* kvr_strategy_entry(uint32_t, uint32_t) { \
    return kvr::detail::entry<Class, true>(name, description);            \
  }
