#pragma once

#include <functional>
#include <optional>

#include "base/log.hpp"
#include "base/time.hpp"
#include "engine/plugin_host/call_monitor.hpp"
#include "engine/plugin_host/faults.hpp"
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

// The request that a call is about.
struct Asking {
  const kvr_candidates& candidates;
  kvr_context* context;
  std::string_view tenant;
  Time now;
};

class Plugin;

// How an instance that serves is watched.
struct Oversight {
  Time (*stopwatch)() = nullptr;   // Null to time nothing.
  const Duration* slow = nullptr;  // A longer call is a fault, though its answer stands.
  // `is_news` is as Faults::note() gives it.
  std::function<void(const Plugin& plugin, std::string_view tenant, bool is_news, Time now)> on_fault;
};

// One instance of a plugin, and its faults. The caller keeps its calls from overlapping. No exception from the plugin
// gets out.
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
  void oversee(Oversight oversight) { oversight_ = std::move(oversight); }
  Faults& faults() { return faults_; }
  const Faults& faults() const { return faults_; }
  // The real time in all its calls.
  Duration busy() const { return busy_; }
  // What was wrong with the last call; empty if nothing was.
  const std::string& last_fault() const { return last_fault_; }
  // For one that only the caller can see.
  void note_fault(std::string what, std::string_view tenant, Duration took, Time now);

  // Nothing if the plugin failed, or its answer is not one that the host can act on.
  std::optional<kvr_decision> select(const Asking& asking);
  // Both return false in those cases.
  bool filter(const Asking& asking, kvr_filtering& filtering);
  bool score(const Asking& asking, const kvr_scoring& scoring);
  // Makes one of these three calls, which uses up no randomness and counts as no fault.
  template <class Call>
  auto rehearse(Call call) {
    const std::uint64_t draws = draws_;
    is_rehearsal_ = true;
    auto result = call();
    is_rehearsal_ = false;
    draws_ = draws;
    return result;
  }
  void placed(const Asking& asking, const kvr_placement& placement);
  void first_token(const kvr_progress& progress, std::string_view tenant, Time now);
  void done(const kvr_progress& progress, std::string_view tenant, Time now);
  void node_joined(std::uint32_t kind, const kvr_node& node);
  void node_left(std::uint32_t kind, const kvr_node& node);
  // What the plugin wrote, unchecked, or else why it has not; empty if it has no such call.
  std::string debug_json();

 private:
  // `work` makes the call, and returns whether there is an answer to go by. So does this.
  template <class Work>
  bool call(const char* name, std::string_view tenant, Time now, Work work);
  template <class Function, class... Args>
  void notify(const char* name, std::string_view tenant, Time now, Function* function, Args... args);
  // Notes what is wrong with an answer, unless `flaw` is empty. Returns whether it is.
  bool accept(std::string flaw);
  Time read_stopwatch() const { return oversight_.stopwatch != nullptr ? oversight_.stopwatch() : Time(); }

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
  Oversight oversight_;
  Faults faults_;
  Duration busy_{};
  bool is_rehearsal_ = false;
  void* self_ = nullptr;
};

}  // namespace kvroute
