// The commands of the kvroute-bench program. Each returns its exit status, or throws.
#pragma once

#include <map>

#include "bench/model/worker_model.hpp"
#include "bench/report/report.hpp"
#include "bench/sim/trials.hpp"
#include "bench/workload/trace_file.hpp"
#include "bench/workload/workload.hpp"
#include "engine/config/config.hpp"

namespace kvroute::bench {

struct InputFlags {
  std::string trace;
  std::string workload;
  std::uint64_t seed = 1;
  std::size_t requests = 0;
  std::uint32_t block_tokens = kBlockTokens;
  TimeUnit time_unit = TimeUnit::unstated;

  std::string sessions;
  bool subagents = false;
  std::uint32_t shrink = 1;

  // With neither a trace nor a workload, it is `chat`.
  Workload load() const;
  // With no path, they are generated.
  Workload load_sessions() const;
  // Either of those, which is generated afresh for each seed unless it is from a file.
  Demand demand(bool is_closed_loop, std::size_t seeds) const;
};

struct OutputFlags {
  std::string json;
  std::string html;
  bool timing = false;

  // Throws InputError if a file cannot be made, so that no long run is lost to a typo.
  void check() const;
  void write(const Report& report) const;
};

// Draws a bar on standard error, if that is a terminal.
void show_progress(std::size_t done, std::size_t total);

struct CompareFlags {
  std::vector<std::string> strategies;
  std::vector<std::string> parameters;       // strategy.name=a,b
  std::map<std::string, std::string> knobs;  // Each a number, or several with commas.
  std::vector<std::string> plugin_dirs;
  std::string config, profile;
  std::string by;  // Empty, or "tenant".
  bool capacity = false;
  bool no_usage = false;
  bool no_bounds = false;
  std::optional<std::size_t> repeats;
  std::size_t threads = 0;
};

struct SizeFlags {
  std::vector<std::string> objectives, profiles, prices;
  std::size_t max_workers = 1024;
};

struct ReplayFlags {
  std::string url;
  std::string model;
  std::string api_key_env;
  std::string label = "live";
  double load = 1;
  double timeout_s = 600;
  bool knowledge_as_text = false;
  bool whole = false;
  bool no_session_header = false;
  std::size_t users = 0;
  double seconds = 7200;
  double speed = 1;
};

struct FleetFlags {
  std::size_t workers = 8;
  std::string profile;
  std::optional<std::size_t> cache_tokens;
  std::size_t incompatible_workers = 0;
  double speed = 1;
  Scheduling scheduling;
  std::optional<std::uint64_t> host_tokens;
  std::uint32_t block_tokens = 0;
  std::uint32_t stream_interval = 1;
  bool has_events = false;
  double link_gb_per_s = 0;
  std::size_t prefill_workers = 0;
};

struct ProfileFlags {
  std::string model, gpu, dtype, kv_dtype;
  std::size_t tp = 1;
  double memory_share = 0.9;
  double host_gb = 0;
  std::vector<double> factors;  // Empty, or all the members of Factors.
};

std::vector<std::string> hardware_names();
std::vector<std::string> gpu_names();
// Completes "It takes".
std::string speed_words(const CostModel& costs);
// Of a file, or else of the hardware with that name.
WorkerSpec load_profile(const std::string& name);

int compare(const InputFlags& input, const CompareFlags& flags, const OutputFlags& output);
int size(const InputFlags& input, const CompareFlags& flags, const SizeFlags& sizing, const OutputFlags& output);
int profile(const ProfileFlags& flags);
// It reads `url`, `model` and `api_key_env` of the flags.
int calibrate(const ReplayFlags& flags, double seconds);
int replay(const InputFlags& input, const ReplayFlags& flags, const OutputFlags& output);
int serve_fleet(const InputFlags& input, const FleetFlags& flags);

}  // namespace kvroute::bench
