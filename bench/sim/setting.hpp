#pragma once

#include <span>

#include "bench/model/worker_links.hpp"
#include "bench/report/summary.hpp"
#include "bench/workload/workload.hpp"
#include "engine/config/config.hpp"

namespace kvroute::bench {

// A simulated cluster, its load, and what its router is told. Each number is a flag, and can be swept.
struct Setting {
  static constexpr double kUsualLinkGbPerS = 25;

  double workers = 8;
  double cache_tokens = 400'000;
  double load = 1;
  double users = 0;
  double seconds = 7200;
  double steady = 0;
  double speed = 1;
  double shrink = 1;    // The workload has been made this much smaller. It is no knob.
  double slowness = 1;  // Nor is this, which multiplies all the workers' costs.

  double memory = 0;
  double batch_limit = 0;
  double long_prefill_tokens = 0;
  double cache_output = 0;
  double hybrid = 0;
  double host_tokens = 0;
  double host_load_us = HostTier().load_s * 1e6;
  double kv_bytes_per_token = Hardware::kUsualKvBytes;
  double foreign_share = 0;

  double link_gb_per_s = 0;
  double link_latency_ms = WorkerLinks::Speed().latency_s * 1e3;
  double prefill_workers = 0;

  double events = 0;
  double event_lag_ms = 10;
  double event_loss = 0;

  double slow_workers = 0;
  double slow_factor = 2;
  double small_workers = 0;
  double small_factor = 0.25;
  double fail_at = 0;
  double incompatible_share = 0.25;
  double streamed_share = 1;

  double told_cache = 1;
  double told_cost = 1;
  double usage = 1;
  double metrics = 1;
  double max_wait_s = 10;
  double admission_wait_s = 600;
  double shed = 1;

  double shortlist_above = 128;
  double routers = 1;
  double digest_ms = 20;
  double lag_ms = 5;
  double step_ms = CostModel().step_s * 1e3;
  double token_us = CostModel().token_s * 1e6;
  double attention_ns = CostModel().attention_s * 1e9;
  double prompt_us = 0;
  double decode_us = CostModel().decode_s * 1e6;
  double context_ns = CostModel().context_s * 1e9;
  double chunk_tokens = CostModel().chunk_tokens;
  double kdn_mbps = 100'000;
  double kdn_latency_ms = 1;
  double goal_ttft_ms = Goal().ttft_s * 1e3;
  double goal_token_ms = Goal().token_s * 1e3;
  // A real router's, with at least one worker; null for none. More workers than it has repeat its own.
  std::shared_ptr<const Config> config;
  Hardware hardware;          // The profile's. The knobs overrule it.
  bool is_by_tenant = false;  // Its summaries are.

  static Setting defaults(bool is_closed_loop) {
    return is_closed_loop ? Setting{.users = 96, .memory = 1, .goal_ttft_ms = kAgentsGoalTtftS * 1e3} : Setting();
  }

  std::size_t worker_count() const { return static_cast<std::size_t>(workers); }
  bool is_closed_loop() const { return users != 0; }
  // Takes what a worker's profile states.
  void adopt(const WorkerSpec& profile);
  // Null without a config.
  const WorkerSpec* configured(std::size_t worker) const {
    return config ? &config->workers[worker % config->workers.size()] : nullptr;
  }
  Scheduling scheduling_of(std::size_t worker) const;
  Hardware hardware_of(std::size_t worker) const;
  HostTier host_tier_of(std::size_t worker) const;
  WorkerLinks::Speed link_speed() const {
    return {WorkerLinks::Speed::token_s_at(link_gb_per_s, hardware_of(0).kv_bytes_per_token) * shrink / speed,
            link_latency_ms / 1e3 / speed};
  }
  // The truth about one worker. The first ones are the slow and the small, and the last the incompatible.
  CostModel costs_of(std::size_t worker) const;
  std::uint64_t cache_of(std::size_t worker) const;
  bool is_incompatible(std::size_t worker) const;
  // Each KDN's link is half as wide as the one before.
  double bandwidth_mbps(std::size_t kdn) const { return kdn_mbps / static_cast<double>(1U << kdn); }
};

struct Knob {
  const char* name;  // The flag, without its dashes.
  double Setting::* value;
  double min, max;
  bool whole;
  const char* help;
};

std::span<const Knob> knobs();

}  // namespace kvroute::bench
