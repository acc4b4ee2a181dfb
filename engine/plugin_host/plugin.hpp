#pragma once

#include <functional>
#include <optional>

#include "base/log.hpp"
#include "base/time.hpp"
#include "engine/plugin_host/call_monitor.hpp"
#include "engine/plugin_host/library.hpp"

namespace kvroute {

// A decision that leaves all but `worker` to the host.
inline kvr_decision open_decision(std::uint32_t worker = KVR_NONE) {
  return {.struct_size = sizeof(kvr_decision),
          .action = KVR_PLACE,
          .worker = worker,
          .kdn = KVR_NONE,
          .prefill_worker = KVR_NONE,
          .kv_source = KVR_NONE};
}

using LogSink = std::function<void(log::Level, std::string_view)>;

struct HostServices {
  kvr_host queries{};  // With the questions about a request filled in.
  std::uint64_t seed = 1;
  LogSink log;  // Empty to drop the lines.
  CallMonitor* monitor = nullptr;
};

// One instance of a plugin. The caller keeps its calls from overlapping. No exception from the plugin gets out.
class Plugin {
 public:
  // Throws InputError if the config is refused.
  Plugin(std::string name, const std::string& config_json, std::unique_ptr<Library> library,
         const HostServices& services);
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin();

  const std::string& name() const { return name_; }
  const Library& library() const { return *library_; }
  bool has_flag(std::uint32_t flag) const { return (calls_.flags & flag) != 0; }
  bool filters() const { return calls_.filter != nullptr; }
  bool scores() const { return calls_.score != nullptr; }
  // Why the last `select`, `filter` or `score` gave nothing.
  const std::string& last_fault() const { return last_fault_; }
  // Other calls that let an exception out.
  std::uint64_t exceptions() const { return exceptions_; }

  // Nothing if the plugin failed, or its answer is not one that the host can act on.
  std::optional<kvr_decision> select(const kvr_candidates& candidates, kvr_context* context, Time now);
  // Both return false in those cases.
  bool filter(const kvr_candidates& candidates, kvr_context* context, kvr_filtering& filtering, Time now);
  bool score(const kvr_candidates& candidates, kvr_context* context, const kvr_scoring& scoring, Time now);
  // Makes one of these three calls, and uses up no randomness.
  template <class Call>
  auto rehearse(Call call) {
    const std::uint64_t draws = draws_;
    auto result = call();
    draws_ = draws;
    return result;
  }
  void placed(const kvr_candidates& candidates, kvr_context* context, const kvr_placement& placement, Time now);
  void first_token(const kvr_progress& progress, Time now);
  void done(const kvr_progress& progress, Time now);
  void node_joined(std::uint32_t kind, const kvr_node& node);
  void node_left(std::uint32_t kind, const kvr_node& node);
  // What the plugin wrote, unchecked; empty if it has no such call.
  std::string debug_json();

 private:
  template <class Function, class... Args>
  void notify(const char* call, Function* function, Args... args) noexcept;

  template <class Function, class Answer>
  bool ask(const char* call, Function* function, const kvr_candidates& candidates, kvr_context* context, Answer& answer,
           Time now);

  std::string name_;
  std::unique_ptr<Library> library_;
  const kvr_strategy& calls_;
  LogSink log_;
  kvr_host host_;
  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
  Time now_;
  CallMonitor::Calls watched_;
  std::string last_fault_;
  std::uint64_t exceptions_ = 0;
  void* self_ = nullptr;
};

}  // namespace kvroute
