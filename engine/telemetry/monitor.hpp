#pragma once

#include <deque>

#include "engine/config/live_config.hpp"
#include "engine/dispatch/counters.hpp"
#include "engine/telemetry/snapshot.hpp"
#include "engine/telemetry/traffic.hpp"
#include "engine/tenancy/accounts.hpp"

namespace kvroute {

// All that an operator is shown, at one moment.
struct Overview {
  Snapshot snapshot;
  const Counters& counters;
  const Accounts& accounts;
  Traffic::Reading traffic;
  // Over the last minute or so, as are the next four.
  Figures recent;
  std::map<std::string, Figures> recent_by_model;
  Mishaps recent_mishaps;
  CountsByName recent_refused_tenants;
  std::uint64_t recent_kdn_denials = 0;
  // By model: the load that is asked of its workers, over what they can bear.
  std::map<std::string, double> saturation;
  // By worker, as in the snapshot: how many times longer it takes than the usual worker of its model. 1 if unknown.
  std::vector<double> slowness;
  bool is_state_unsaved = false;
  std::shared_ptr<const Config> config;
};

// One point of the dashboard's charts, for the time since the point before.
struct TimelinePoint {
  double unix_s = 0;
  double seconds = 0;
  std::array<std::uint64_t, kFateNames.size()> fates{};
  std::size_t inflight = 0, held = 0;
  std::optional<double> measured_hit_rate, predicted_hit_rate;
  std::array<std::optional<double>, 2> first_token_s, reply_s;  // The median and the 99th percentile.
};

// Looks at the router now and then, for the figures that are about a span of time. Thread: the control loop.
class Monitor {
 public:
  static constexpr std::chrono::seconds kInterval{5};

  Monitor(Dispatcher& dispatcher, const LiveConfig& config, const Counters& counters, const Accounts& accounts,
          Traffic& traffic, std::function<bool()> is_state_unsaved)
      : dispatcher_(dispatcher),
        config_(config),
        counters_(counters),
        accounts_(accounts),
        traffic_(traffic),
        is_state_unsaved_(std::move(is_state_unsaved)) {}

  // Call it at the start, and every kInterval.
  void tick();
  Overview look() const;
  // The last hour, up to the moment of `overview`.
  std::vector<TimelinePoint> timeline(const Overview& overview) const;

 private:
  struct Earlier {
    Time at;
    Figures all;
    std::map<std::string, Figures, std::less<>> models;
    std::map<std::string, double, std::less<>> prefill_s;  // By worker.
    std::uint64_t kdn_denials = 0;
    Mishaps mishaps;
    CountsByName refused_tenants;  // Up to the next tick.
  };

  static TimelinePoint point_since(const Earlier& earlier, const Overview& overview);
  static std::map<std::string, double> saturation(const Overview& overview, const Earlier& earlier);

  Dispatcher& dispatcher_;
  const LiveConfig& config_;
  const Counters& counters_;
  const Accounts& accounts_;
  Traffic& traffic_;
  std::function<bool()> is_state_unsaved_;
  std::deque<Earlier> earlier_;  // The oldest first.
  std::deque<TimelinePoint> timeline_;
};

}  // namespace kvroute
