#include "engine/telemetry/metrics.hpp"

#include <fmt/format.h>

namespace kvroute {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string out = fmt::format("{}=\"", name);
  for (const char c : value) {
    if (c == '"' || c == '\\') out += '\\';
    out += c == '\n' ? ' ' : c;
  }
  return out + '"';
}

std::string label_of(const PoolState& pool) { return label("pool", pool.spec.name); }
std::string label_of(const WorkerState& worker) { return label("worker", worker.spec->id); }
std::string label_of(const KdnState& kdn) { return label("kdn", kdn.spec->id); }
std::string label_of(const UsageSeries::Row& row) {
  return label("tenant", row.tenant) + "," + label("model", row.model);
}

class Page {
 public:
  // A name that ends in _total is a counter's, as Prometheus has it.
  Page& family(std::string_view name, std::string_view help, std::string_view type = "") {
    name_ = name;
    if (type.empty()) type = name.ends_with("_total") ? "counter" : "gauge";
    text += fmt::format("# HELP kvroute_{0} {1}\n# TYPE kvroute_{0} {2}\n", name, help, type);
    return *this;
  }

  Page& sample(double value, std::string_view labels = "", std::string_view suffix = "") {
    text += labels.empty() ? fmt::format("kvroute_{} {}\n", name_, value)
                           : fmt::format("kvroute_{}{}{{{}}} {}\n", name_, suffix, labels, value);
    return *this;
  }

  template <class Row, class Value>
  void each(const std::vector<Row>& rows, Value value) {
    for (const Row& row : rows) sample(static_cast<double>(std::invoke(value, row)), label_of(row));
  }

  // With the bounds from `first` on, in steps of `step`.
  void histogram(const Histogram& times, const std::string& labels, std::size_t first = 0, std::size_t step = 1) {
    std::uint64_t below = 0;
    for (std::size_t i = 0; i < Histogram::kBounds; ++i) {
      below += times.count_in(i);
      if (i >= first && (i - first) % step == 0)
        sample(below, fmt::format("{},le=\"{:g}\"", labels, Histogram::bound_s(i)), "_bucket");
    }
    sample(times.count(), labels + ",le=\"+Inf\"", "_bucket");
    sample(times.sum_s(), labels, "_sum").sample(times.count(), labels, "_count");
  }

  void histograms(std::string_view name, std::string_view help, const std::vector<PoolState>& pools,
                  Histogram PoolStats::* which) {
    family(name, help, "histogram");
    for (const PoolState& pool : pools) histogram(pool.stats.*which, label_of(pool));
  }

  std::string text;

 private:
  std::string name_;
};

void write_pools(Page& page, const std::vector<PoolState>& pools) {
  const auto count = [&](std::string_view name, std::string_view help, std::uint64_t PoolStats::* which) {
    page.family(name, help).each(pools, [&](const PoolState& pool) { return pool.stats.*which; });
  };
  page.family("attempts_total", "Requests placed on a worker, by how they ended.");
  for (const PoolState& pool : pools) {
    for (std::size_t i = 0; i < kOutcomeNames.size(); ++i)
      page.sample(pool.stats.outcomes[i], label_of(pool) + "," + label("outcome", kOutcomeNames[i]));
  }
  page.histograms("time_to_first_token_seconds", "From a stream's arrival to its first token.", pools,
                  &PoolStats::first_token);
  page.histograms("request_duration_seconds", "From arrival to the end of a good reply.", pools, &PoolStats::duration);
  page.histograms("decision_seconds", "To look up, decide and book.", pools, &PoolStats::decision);
  page.histograms("queue_wait_seconds", "In the router's queue.", pools, &PoolStats::queue_wait);
  page.family("sessions_waiting", "Requests that wait for room in a cache.").each(pools, &PoolState::waiting_for_room);
  page.family("working_set_ratio",
              "The tokens of the live conversations over those of the caches; well above 1, add GPUs.")
      .each(pools, [](const PoolState& pool) { return pool.working_set_tokens / std::max(pool.cache_tokens, 1.0); });
  page.family("long_conversations", "1 while nearly all that some model caches is wanted again.")
      .each(pools, &PoolState::has_long_conversations);
  count("admission_waits_total", "Requests that have had to wait for room.", &PoolStats::waits_for_room);
  count("admission_timeouts_total", "Those that got 429 after admission.max_wait_s.", &PoolStats::refused_for_room);
  count("shed_total", "Requests refused because the workers were overloaded.", &PoolStats::shed);
  count("predicted_prompt_tokens_total", "Prompt tokens placed, by our estimate.", &PoolStats::prompt_tokens);
  count("predicted_cached_tokens_total", "Those that we expected in the worker's cache.",
        &PoolStats::predicted_cached_tokens);
  count("reported_prompt_tokens_total", "Prompt tokens of the replies that state their cache hits.",
        &PoolStats::reported_prompt_tokens);
  count("reported_cached_tokens_total", "Those that the worker found in its cache.",
        &PoolStats::reported_cached_tokens);
  count("plugin_faults_total", "Errors, invalid answers and slow decisions of a strategy or a stage.",
        &PoolStats::faults);
  page.family("plugin_quarantined", "1 while the strategy or one of its stages is in quarantine.")
      .each(pools, [](const PoolState& pool) {
        return pool.picker.quarantined || std::ranges::any_of(pool.stages, &PluginState::quarantined);
      });
  page.family("strategy_info", "The strategy of each pool.");
  for (const PoolState& pool : pools) page.sample(1, label_of(pool) + "," + label("strategy", pool.spec.strategy.name));
}

void write_nodes(Page& page, const Snapshot& snapshot) {
  page.family("worker_up", "1 if the worker may get requests.").each(snapshot.workers, &WorkerState::usable);
  page.family("worker_inflight", "Requests in flight.").each(snapshot.workers, &WorkerState::inflight);
  page.family("worker_requests_total", "Requests placed.").each(snapshot.workers, &WorkerState::placements);
  page.family("worker_ejections_total", "Ejections for failures or silence.")
      .each(snapshot.workers, &WorkerState::ejections);
  page.family("worker_state", "1 for the state that the worker is in; fault tells trouble from a drain or a sleep.");
  for (const WorkerState& worker : snapshot.workers) {
    page.sample(1, fmt::format("{},{},{}", label_of(worker), label("state", worker.condition.state),
                               label("fault", worker.condition.is_fault() ? "true" : "false")));
  }
  page.family("kdn_up", "1 if the KDN answers.").each(snapshot.kdns, [](const KdnState& kdn) {
    return kdn.problem.empty();
  });
  page.family("kdn_items", "Items in the KDN's index.").each(snapshot.kdns, &KdnState::items);
  page.family("kdn_index_age_seconds", "Since the last good refresh.");
  for (const KdnState& kdn : snapshot.kdns) {
    if (kdn.index_age) page.sample(to_seconds(*kdn.index_age), label_of(kdn));
  }
  page.family("gate_verdicts_total", "Requests that wanted stored KV, by the gate's verdict.")
      .sample(snapshot.gate.compatible, label("verdict", "compatible"))
      .sample(snapshot.gate.allowed_unknown, label("verdict", "allowed_unknown"))
      .sample(snapshot.gate.denied, label("verdict", "denied"));
  page.family("gate_denials_total", "Denials, once for each field that they rest on.");
  for (const auto& [field, count] : snapshot.gate.denied_by_field) page.sample(count, label("field", field));
}

void write_cache_views(Page& page, const std::vector<WorkerState>& workers) {
  const auto hits = [&](std::string_view name, std::string_view help, std::uint64_t HitAudit::* which) {
    page.family(name, help).each(workers, [&](const WorkerState& worker) { return worker.hits.*which; });
  };
  hits("worker_predictions_total", "Replies that state their cache hits.", &HitAudit::requests);
  hits("worker_predictions_right_total", "Those whose hit we predicted to within a block or 3%.", &HitAudit::right);
  hits("worker_predicted_cached_tokens_total", "The hits of those replies, as predicted.", &HitAudit::predicted_tokens);
  hits("worker_reported_cached_tokens_total", "The same, as reported.", &HitAudit::reported_tokens);

  const auto feeds = [&](std::string_view name, std::string_view help, auto value) {
    page.family(name, help);
    for (const WorkerState& worker : workers) {
      if (worker.feed.state != FeedStatus::State::off)
        page.sample(static_cast<double>(std::invoke(value, worker.feed)), label_of(worker));
    }
  };
  feeds("kv_events_up", "1 while the worker's KV events arrive.",
        [](const FeedStatus& feed) { return feed.state == FeedStatus::State::live; });
  feeds("kv_events_total", "Events applied.", &FeedStatus::events);
  feeds("kv_events_lag_seconds", "The age of the last batch on arrival, by the worker's clock and ours.",
        &FeedStatus::lag_s);
  feeds("kv_events_gaps_total", "Times that events were lost for good.", &FeedStatus::gaps);
  feeds("kv_events_gaps_filled_total", "Times that a replay has made up for lost events.", &FeedStatus::gaps_filled);
  feeds("kv_events_undecodable_total", "Messages that were malformed, or of another rank.", &FeedStatus::undecodable);
  feeds("kv_events_blocks", "Blocks that the worker is known to hold.", &FeedStatus::blocks);
}

void write_transfers(Page& page, const Snapshot& snapshot) {
  const auto count = [&](std::string_view name, std::string_view help, std::uint64_t TransferStats::* which) {
    page.family(name, help);
    for (const PoolState& pool : snapshot.pools) {
      for (std::size_t i = 0; i < kTransferNames.size(); ++i)
        page.sample(pool.stats.transfers[i].*which, label_of(pool) + "," + label("kind", kTransferNames[i]));
    }
  };
  count("transfers_total", "Splits and pulls between workers that were planned.", &TransferStats::planned);
  count("transfers_failed_total", "Those that moved no KV, as far as the router saw.", &TransferStats::failed);
  count("transfer_tokens_total", "The tokens of KV in those that were planned.", &TransferStats::tokens);
  page.family("transfer_denials_total", "Requests that were denied another worker's KV, once for each field.");
  for (const auto& [field, denials] : snapshot.transfer_denials) page.sample(denials, label("field", field));
}

// `by` is "model" or "worker".
template <class Rows>
void write_figures(Page& page, const std::string& by, const Rows& rows) {
  constexpr std::size_t kTenMilliseconds = 24;
  page.family(by + "_outcomes_total",
              by == "model" ? "Requests, by how they ended for their clients." : "Attempts, by how they ended.");
  for (const auto& [name, figures] : rows) {
    for (std::size_t i = 0; i < kFateNames.size(); ++i)
      page.sample(figures.fates.at(i), label(by, name) + "," + label("outcome", kFateNames.at(i)));
  }
  page.family(by + "_time_to_first_token_seconds",
              by == "model" ? "From a stream's arrival." : "From a stream's placement.", "histogram");
  for (const auto& [name, figures] : rows)
    page.histogram(figures.first_token, label(by, name), kTenMilliseconds, by == "model" ? 1 : 3);
  const auto count = [&](std::string_view suffix, std::string_view help, std::uint64_t Figures::* which) {
    page.family(by + std::string(suffix), help);
    for (const auto& [name, figures] : rows) page.sample(figures.*which, label(by, name));
  };
  count("_prompt_tokens_total", "Prompt tokens, as reported or else as predicted.", &Figures::prompt_tokens);
  count("_cached_tokens_total", "Those that were cached, likewise.", &Figures::cached_tokens);
  count("_measured_prompt_tokens_total", "The prompt tokens of the replies that state their cache hits.",
        &Figures::reported_prompt_tokens);
  count("_measured_cached_tokens_total", "Those that the worker found in its cache.", &Figures::reported_cached_tokens);
  count("_reusable_tokens_total", "Those that an earlier request of the conversation had.", &Figures::reusable_tokens);
  count("_recomputed_tokens_total", "Those of the reusable that were not cached.", &Figures::recomputed_tokens);
}

void write_traffic(Page& page, const Overview& overview) {
  write_figures(page, "model", overview.traffic.models);
  write_figures(page, "worker", overview.traffic.workers);
  page.family("request_errors_total", "Requests that were not served whole, by their outcome, status and error code.");
  for (const auto& [mishap, count] : overview.traffic.mishaps)
    page.sample(count, fmt::format(R"({},code="{}",{})", label("outcome", name_of(mishap.fate)), mishap.status,
                                   label("error", mishap.code)));
  page.family("streams_cut_total", "Replies that broke off after they had begun.")
      .sample(overview.traffic.all.count(Fate::cut));
  page.family("model_saturation", "What is asked of the model's workers, over what they can bear.");
  for (const auto& [model, saturation] : overview.saturation) page.sample(saturation, label("model", model));
  page.family("worker_silent_streams", "Its open streams, if there are several and all have been silent for 15 s.");
  for (const auto& [id, figures] : overview.traffic.workers) page.sample(figures.streams.stuck(), label("worker", id));
  page.family("worker_slowness", "How many times longer it takes than the usual worker of its model.");
  for (std::size_t i = 0; i < overview.slowness.size(); ++i)
    page.sample(overview.slowness[i], label_of(overview.snapshot.workers[i]));
}

void write_accounts(Page& page, const Accounts& accounts) {
  const std::vector<UsageSeries::Row> rows = accounts.series.rows();
  const auto count = [&](Tally::Count which, std::string_view help) {
    page.family(fmt::format("usage_{}_total", Tally::kNames.at(which)), help)
        .each(rows, [&](const UsageSeries::Row& row) { return row.tally[which]; });
  };
  count(Tally::requests, "Requests that a worker has worked on.");
  count(Tally::estimated_requests, "Those whose tokens are our estimate.");
  count(Tally::prompt_tokens, "Their prompt tokens, the cached ones included.");
  count(Tally::cached_tokens, "Those that were cached.");
  count(Tally::completion_tokens, "The tokens of their replies.");
  count(Tally::audio_seconds, "The seconds of audio that they have had transcribed.");
  CountsByName refusals;
  for (const UsageSeries::Row& row : rows) refusals[row.tenant] += row.tally.refused();
  page.family("tenant_refusals_total", "Requests that were answered with 429.");
  for (const auto& [tenant, sum] : refusals) page.sample(sum, label("tenant", tenant));
}

void write_counters(Page& page, const Counters& counters) {
  page.family("requests_total", "Inference requests, by status; 499 if the client left before one.");
  for (std::size_t status = 0; status < counters.responses.size(); ++status) {
    if (const std::uint64_t count = counters.responses[status]; count != 0 || status == 200)
      page.sample(count, label("code", std::to_string(status)));
  }
  page.family("retries_total", "Attempts after a request's first.").sample(counters.retries);
  page.family("retries_over_budget_total", "Retries that the budget refused.").sample(counters.retries_over_budget);
  page.family("resumes_total", "Broken streams that another worker has continued.").sample(counters.resumes);
  page.family("resumes_failed_total", "Those that no worker would continue.").sample(counters.resumes_failed);
  page.family("resumes_over_limit_total", "Streams that resume.max_bytes had no room for.")
      .sample(counters.resumes_over_limit);
  page.family("resume_bytes", "Kept of the streams that can be resumed.").sample(counters.resume_bytes);
  page.family("kv_loads_total", "Calls to load stored KV.").sample(counters.kv_loads);
  page.family("kv_loads_failed_total", "Those that failed.").sample(counters.kv_loads_failed);
  page.family("reloads_total", "Reloads of the config.").sample(counters.reloads);
  page.family("reloads_failed_total", "Those that failed, and changed nothing.").sample(counters.reloads_failed);
  page.family("records_dropped_total", "Requests missing from the recording.").sample(counters.records_dropped);
  page.family("traces_sent_total", "Requests whose spans the collector has taken.").sample(counters.traces_sent);
  page.family("traces_dropped_total", "Those that it has not.").sample(counters.traces_dropped);
  page.family("discovery_failures_total", "Failed look-ups, lists and watches.").sample(counters.discovery_failures);
  page.family("cluster_peers", "Other routers whose bookings this one hears.").sample(counters.peers);
  page.family("cluster_etcd_up", "1 while this router's view follows etcd.").sample(counters.etcd_up);
  page.family("retrievals_total", "Retrievals, by outcome.");
  for (std::size_t i = 0; i < kRetrievalNames.size(); ++i)
    page.sample(counters.retrievals[i], label("outcome", kRetrievalNames[i]));
}

}  // namespace

std::string metrics_text(const Overview& overview) {
  const Snapshot& snapshot = overview.snapshot;
  Page page;
  page.family("ready", "1 if a request could be served now.").sample(snapshot.ready ? 1 : 0);
  page.family("bookings", "Requests booked on workers.").sample(snapshot.bookings);
  page.family("queue_length", "Requests that wait in the router.").sample(snapshot.held);
  page.family("queue_waiting", "Those, by what they wait for.");
  for (std::size_t i = 0; i < kWaitReasonNames.size(); ++i)
    page.sample(snapshot.waiting.all.at(i), label("reason", kWaitReasonNames.at(i)));
  page.family("model_waiting", "Requests that wait for a model to have a worker.");
  for (const auto& [model, waiting] : snapshot.awaited_models) page.sample(waiting, label("model", model));
  page.family("lock_held_seconds_total", "Time inside the routing lock; near one second a second, add a router.")
      .sample(to_seconds(snapshot.lock_held));
  page.family("state_unsaved", "1 while the state file or the usage cannot be written.")
      .sample(overview.is_state_unsaved ? 1 : 0);
  write_counters(page, overview.counters);
  write_accounts(page, overview.accounts);
  write_traffic(page, overview);
  write_pools(page, snapshot.pools);
  write_nodes(page, snapshot);
  write_cache_views(page, snapshot.workers);
  write_transfers(page, snapshot);
  return std::move(page.text);
}

}  // namespace kvroute
