#include "engine/telemetry/monitor.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kTicksOfMinute = 12, kTicksOfSaturation = 4, kTicksOfHour = 720;
// A worker that the strategy shuns gives few samples, so they count for long.
constexpr std::chrono::minutes kLatenessLasts(10);
constexpr std::uint32_t kFewestSamples = 2;
constexpr double kMostSaturation = 100;

template <class Map>
typename Map::mapped_type value_at(const Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? typename Map::mapped_type() : found->second;
}

std::vector<double> slowness_of(const Overview& overview) {
  const std::vector<WorkerState>& workers = overview.snapshot.workers;
  std::vector<double> slowness(workers.size(), 1);
  for (const auto kind : {&WorkerFigures::begins, &WorkerFigures::writes}) {
    std::map<std::string_view, std::vector<std::pair<double, std::size_t>>> by_model;
    for (std::size_t i = 0; i < workers.size(); ++i) {
      const Lateness& lateness = overview.traffic.workers.at(workers[i].spec->id).*kind;
      if (lateness.samples >= kFewestSamples && overview.snapshot.now - lateness.at < kLatenessLasts)
        by_model[workers[i].first_model()].emplace_back(lateness.ratio, i);
    }
    for (auto& [model, ratios] : by_model) {
      std::ranges::sort(ratios);
      for (const auto& [ratio, i] : ratios)
        slowness[i] = std::max(slowness[i], ratio / ratios[(ratios.size() - 1) / 2].first);
    }
  }
  return slowness;
}

}  // namespace

// The fullest of what can run out: the time for prefills, the slots and the KV memory.
std::map<std::string, double> Monitor::saturation(const Overview& overview, const Earlier& earlier) {
  struct Sum {
    double workers = 0, prefill_s = 0, requests = 0, slots = 0, kv_use = 0;
    bool has_hung_worker = false;
  };
  const Snapshot& snapshot = overview.snapshot;
  // A pool's queues are spread evenly over its workers.
  std::array<Sum, kMaxPools> waiting{};
  for (const PoolState& pool : snapshot.pools) {
    Sum& each = waiting.at(pool.members);
    each.requests += static_cast<double>(pool.held + pool.waiting_for_room) / std::max<double>(pool.usable_workers, 1);
    if (pool.has_long_conversations) each.kv_use = pool.working_set_tokens / std::max(pool.cache_tokens, 1.0);
  }
  std::map<std::string, Sum> sums;
  for (const WorkerState& worker : snapshot.workers) {
    const std::string& id = worker.spec->id;
    for (const std::string& model : worker.models.empty() ? std::vector{std::string(kOtherName)} : worker.models) {
      Sum& sum = sums[model];
      sum.prefill_s += std::max(overview.traffic.workers.at(id).prefill_s - value_at(earlier.prefill_s, id), 0.0);
      sum.has_hung_worker = sum.has_hung_worker || worker.condition.is_hung();
      if (!worker.usable) continue;
      ++sum.workers;
      sum.requests += worker.inflight + waiting.at(worker.pool_number).requests;
      sum.slots += worker.batch_limit != 0 ? worker.batch_limit : HUGE_VAL;
      sum.kv_use += std::max(worker.kv_use, waiting.at(worker.pool_number).kv_use);
    }
  }
  const double seconds = std::max(to_seconds(snapshot.now - earlier.at), 1.0);
  std::map<std::string, double> result;
  for (const auto& [model, figures] : overview.traffic.models) {
    const Sum sum = value_at(sums, model);
    const Figures recent = figures.since(value_at(earlier.models, model));
    if (sum.workers == 0) {
      if (model != kOtherName) result[model] = recent.requests() != 0 ? 1 : 0;
      continue;
    }
    const double load =
        std::max({sum.prefill_s / seconds / sum.workers, sum.requests / sum.slots, sum.kv_use / sum.workers});
    // Workers that make the router shed load are full, whatever we can see of them.
    const double shed = static_cast<double>(recent.shed) / std::max<double>(recent.count(Fate::ok), 1);
    // What piles up before workers that do not answer says nothing of how many sound ones are needed.
    const bool is_stuck = sum.has_hung_worker || (recent.count(Fate::ok) == 0 && recent.requests() != 0);
    result[model] = std::min(shed > 0.01 ? std::max(load, 1.0) * (1 + shed) : load, is_stuck ? 1 : kMostSaturation);
  }
  for (const auto& [model, count] : snapshot.awaited_models)
    result[model] = std::max(result[model], count != 0 ? 1.0 : 0.0);
  return result;
}

Overview Monitor::look() const {
  Overview overview{Snapshot(dispatcher_), counters_, accounts_};
  const std::shared_ptr<const Config> config = config_.get();
  std::set<std::string_view> models, workers;
  for (const WorkerState& worker : overview.snapshot.workers) {
    workers.insert(worker.spec->id);
    models.insert(worker.models.begin(), worker.models.end());
  }
  for (const auto& [name, rule] : config->models.rules()) {
    if (rule.split.empty() && !is_glob(name)) models.insert(name);
    for (const ModelRule::Side& side : rule.split) models.insert(side.model);
    // An autoscaler needs the series before anybody waits.
    if (rule.wait == Duration()) continue;
    if (rule.split.empty()) overview.snapshot.awaited_models.try_emplace(name);
    for (const ModelRule::Side& side : rule.split) overview.snapshot.awaited_models.try_emplace(side.model);
  }
  traffic_.follow(models, workers);
  overview.traffic = traffic_.read();

  const Earlier start{overview.snapshot.now};
  const Earlier& minute = earlier_.empty() ? start : earlier_.front();
  overview.recent = overview.traffic.all.since(minute.all);
  for (const auto& [model, figures] : overview.traffic.models)
    overview.recent_by_model[model] = figures.since(value_at(minute.models, model));
  for (const auto& [mishap, count] : overview.traffic.mishaps)
    overview.recent_mishaps[mishap] = count - value_at(minute.mishaps, mishap);
  overview.recent_refused_tenants = overview.traffic.refused_tenants;
  for (const Earlier& each : earlier_) {
    for (const auto& [tenant, count] : each.refused_tenants) overview.recent_refused_tenants[tenant] += count;
  }
  overview.is_state_unsaved = is_state_unsaved_();
  overview.config = config;
  overview.recent_kdn_denials = overview.snapshot.gate.denied - minute.kdn_denials;
  overview.saturation = saturation(
      overview, earlier_.size() < kTicksOfSaturation ? minute : earlier_[earlier_.size() - kTicksOfSaturation]);
  overview.slowness = slowness_of(overview);
  return overview;
}

TimelinePoint Monitor::point_since(const Earlier& earlier, const Overview& overview) {
  const Figures added = overview.traffic.all.since(earlier.all);
  const double seconds = std::max(to_seconds(overview.snapshot.now - earlier.at), 1.0);
  const auto share = [](std::uint64_t part, std::uint64_t whole) {
    return whole == 0 ? std::nullopt : std::optional(static_cast<double>(part) / static_cast<double>(whole));
  };
  const auto spread = [](const Histogram& times) {
    using Spread = decltype(TimelinePoint::reply_s);
    return times.count() == 0 ? Spread() : Spread{times.quantile_s(0.5), times.quantile_s(0.99)};
  };
  return {io::unix_seconds(),
          seconds,
          added.fates,
          overview.snapshot.bookings,
          overview.snapshot.held,
          share(added.reported_cached_tokens, added.reported_prompt_tokens),
          share(added.cached_tokens - added.reported_cached_tokens, added.prompt_tokens - added.reported_prompt_tokens),
          spread(added.first_token),
          spread(added.reply)};
}

void Monitor::tick() {
  Overview overview = look();
  if (!earlier_.empty()) {
    timeline_.push_back(point_since(earlier_.back(), overview));
    earlier_.back().refused_tenants = traffic_.forget_refused_tenants();
  }
  if (timeline_.size() > kTicksOfHour) timeline_.pop_front();
  Earlier& now =
      earlier_.emplace_back(Earlier{overview.snapshot.now, overview.traffic.all, std::move(overview.traffic.models)});
  for (const auto& [id, figures] : overview.traffic.workers) now.prefill_s[id] = figures.prefill_s;
  now.mishaps = std::move(overview.traffic.mishaps);
  now.kdn_denials = overview.snapshot.gate.denied;
  if (earlier_.size() > kTicksOfMinute) earlier_.pop_front();
}

std::vector<TimelinePoint> Monitor::timeline(const Overview& overview) const {
  std::vector<TimelinePoint> points(timeline_.begin(), timeline_.end());
  // From the tick before the last, so that the newest point never covers just a moment.
  if (!earlier_.empty())
    points.push_back(point_since(earlier_[earlier_.size() - std::min<std::size_t>(earlier_.size(), 2)], overview));
  return points;
}

}  // namespace kvroute
