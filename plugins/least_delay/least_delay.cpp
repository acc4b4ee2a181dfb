// Sends each request where it adds least to the time of all replies, its own included.
//
// A worker's score is the time to this request's first token there: its backlog, plus the prefill of what it lacks, or
// the loading of stored KV where that is quicker. To that come the prices of the prefill and of the reply, which
// prices.hpp derives, and of what would be evicted. Where workers can move KV, a worker's score is that of its cheapest
// plan: whole, with a pull, or split.
//
// Engines serve prefills in order, so a short prompt sent behind a long one is stuck. While the best worker is known to
// have enough to fill its next step, the request waits in the router's queue, where the shortest goes first and age
// evens that out. When long conversations outgrow the caches, cold ones wait for room: see admission.hpp.
//
// O(workers × KDNs) per pick. docs/strategies.md says where it loses.
#define KVR_NEEDS_MINOR 2u

#include <algorithm>
#include <cmath>

#include "admission.hpp"
#include "churn.hpp"
#include "failures.hpp"
#include "kv_links.hpp"
#include "kvroute/strategy.hpp"
#include "prices.hpp"
#include "pulls.hpp"
#include "sessions.hpp"

namespace least_delay {
namespace {

class LeastDelay {
 public:
  static constexpr std::uint32_t kFlags = KVR_FLAG_SHORTLIST | KVR_FLAG_ADDS_DELAY;

  void parameters(kvr::Parameters& p) {
    prices_.parameters(p);
    p.number("ageing", ageing_, 0, 1e3, "A second in the queue counts as this many seconds less work");
    p.number("adapter_load_ms", adapter_load_ms_, 0, 1e6, "What it costs to load an adapter that is not resident");
    admission_.parameters(p);
    links_.parameters(p);
  }

  kvr::Decision select(const kvr::Context& context) {
    if (context.worker_count() == 0) return kvr::place(KVR_NONE);
    now_s_ = context.now_s();
    links_.plan(context, loads_);
    pulls_.plan(context, loads_);
    prices_.survey(context, least_work_s(context), sessions_.sharers(context));
    churn_.survey(context, sessions_);
    saturated_at_ = context.extension<kvr_evidence>(KVR_EXT_EVIDENCE)->saturated_at(context.handle());
    if (saturated_at_ > kFewSlots) saturated_at_ = 0;
    plan_splits(context);
    const bool is_careful = admission_.applies(context);
    const kvr_request& request = context.request();
    const bool may_wait =
        is_careful && request.attempt == 0 && Admission::is_needed(context) && Admission::fits_somewhere(context);
    const double seniority_s = may_wait ? admission_.seniority_s(request) : 0;
    // A worker that the request may go to now comes before any other.
    const auto rank = [&](std::uint32_t i) {
      const kvr_worker& worker = context.worker(i);
      const double delay_s = std::min(whole_s(context, i), splits_[i].delay_s) + stay_s(context, i) +
                             failures_[worker].delay_s(now_s_) + worker.added_s;
      if (!is_careful) return std::pair(false, delay_s);
      const double risk = admission_.risk(context, i);
      const bool is_open = !may_wait || Admission::is_warm(context, i) ||
                           (request.is_behind == 0 && admission_.has_room(worker, risk, seniority_s));
      return std::pair(!is_open, delay_s + admission_.harm_s(context, i, risk));
    };
    const std::span<double> scores = context.scores();
    const std::uint32_t best = context.lowest([&](std::uint32_t i) {
      const std::pair<bool, double> ranked = rank(i);
      scores[i] = ranked.second;
      return ranked;
    });

    kvr::Decision decision = kvr::place(best, loads_[best].kdn);
    decision.word = context.blocks().count == 0 ? kNoPrompt : 0;
    if (loads_[best].kdn == KVR_NONE) decision.flags = KVR_AS_TEXT;
    decision.flags |= KVR_WHOLE;
    const bool is_split = splits_[best].delay_s < whole_s(context, best);
    if (is_split) decision.prefill_worker = splits_[best].source;
    if (!is_split) decision.kv_source = loads_[best].source;
    const kvr_worker& prefiller = is_split ? *context.sources().workers[decision.prefill_worker] : context.worker(best);
    const double way_s = pulls_.right_of_way_s(prefiller, work_s(context, best), now_s_);
    // A pull runs while the worker is still busy.
    const double lead_s = decision.kv_source != KVR_NONE ? loads_[best].transfer_s : 0;
    if (may_wait && rank(best).first) {
      decision.action = KVR_WAIT_FOR_ROOM;
      decision.priority = now_s_ - seniority_s;
      decision.retry_s = admission_.retry_s();
    } else if (const double spare_s = std::max(spare_backlog_s(prefiller), way_s) - lead_s;
               request.waits_for_room == 0 && (spare_s > 0 || is_full(context.worker(best)))) {
      decision.action = KVR_DEFER;
      // A request that holds a slot for its whole reply is not short for having a short prompt.
      const double cost_s = saturated_at_ != 0 ? 0 : prices_.least_work_s() * context.worker(best).slowness;
      decision.priority = cost_s + ageing_ * (now_s_ - context.request().waited_s);
      decision.retry_s = spare_s;
    }
    return decision;
  }

  void placed(const kvr::Context& context, const kvr_placement& placement) {
    usual_prefill_s_ += 0.02 * (context.prefix().prefill_s[placement.worker] - usual_prefill_s_);
    links_.plan(context, loads_);
    if (Admission::is_warm(context, placement.worker)) {
      admission_.note_warm_turn(context, placement.worker);
    } else {
      admission_.note_cold_start(context.request());
    }
    links_.book(context, loads_[placement.worker]);
    pulls_.placed(context, placement);
    churn_.placed(context, placement);
    if (placement.word != kNoPrompt) sessions_.placed(context, context.worker(placement.worker));
  }

  void node_joined(std::uint32_t kind, const kvr_node& node) {
    links_.joined(kind, node);
    pulls_.joined(kind, node);
    churn_.joined(kind, node);
    sessions_.joined(kind, node);
    failures_.joined(kind, node);
  }

  void done(const kvr_progress& progress) {
    if (progress.outcome != KVR_OUTCOME_OK && progress.outcome != KVR_OUTCOME_FAILED) return;
    if (progress.outcome == KVR_OUTCOME_OK && progress.word == kNoPrompt) return;
    if (progress.outcome == KVR_OUTCOME_OK) admission_.note_reply(progress.elapsed_s);
    if (Failures* failures = failures_.find(progress.worker)) failures->note(progress.outcome == KVR_OUTCOME_FAILED);
  }

 private:
  // The word of a request that needs no engine, such as a count of tokens. Its success says nothing of the worker.
  static constexpr std::uint64_t kNoPrompt = 1;

  // A worker that is saturated by so few has a slot for each. Beyond, it is batching, which the steps account for.
  static constexpr std::uint32_t kFewSlots = 2;

  // With less backlog than this, an engine would run dry before the next request has reached it.
  static constexpr double kShortestHoldS = 0.03;
  // Each second of a pull keeps a link from other transfers, at both of its ends.
  static constexpr double kLinkPrice = 2;

  struct Split {
    double delay_s = HUGE_VAL;
    std::uint32_t source = KVR_NONE;
  };

  double work_s(const kvr::Context& context, std::uint32_t i) const {
    return context.prefix().work_s[i] * (1 - loads_[i].saved_share);
  }

  // As on a worker of slowness 1.
  double least_work_s(const kvr::Context& context) const {
    double least_s = HUGE_VAL;
    for (std::uint32_t i = 0; i < context.worker_count(); ++i)
      least_s = std::min(least_s, work_s(context, i) / context.worker(i).slowness);
    const kvr_sources& sources = context.sources();
    for (std::uint32_t s = 0; s < sources.count; ++s) {
      if (sources.workers[s]->role == KVR_ROLE_PREFILL && sources.can_prefill[s] != 0)
        least_s = std::min(least_s, sources.work_s[s] / sources.workers[s]->slowness);
    }
    return least_s;
  }

  double wait_s(const kvr_worker& worker) const {
    return worker.backlog_s + worker.overdue_s + worker.foreign_waiting * usual_prefill_s_;
  }

  // Having the prompt computed on this worker, with whatever it would load.
  double whole_s(const kvr::Context& context, std::uint32_t i) const {
    const kvr_worker& worker = context.worker(i);
    if (worker.role == KVR_ROLE_DECODE_ONLY && splits_[i].source != KVR_NONE) return HUGE_VAL;
    const double own_s = work_s(context, i);
    const double way_s = pulls_.right_of_way_s(worker, own_s, now_s_);
    const double first_token_s = std::max({wait_s(worker) + slot_wait_s(worker), loads_[i].transfer_s, way_s}) +
                                 context.prefix().prefill_s[i] * (1 - loads_[i].saved_share);
    const double pull_s = loads_[i].source != KVR_NONE ? kLinkPrice * loads_[i].link_s : 0;
    // A decode worker is also kept free for the replies that have yet to come, however quick it is. Less than a step is
    // hardly noticed.
    const bool is_kept_free = !prefillers_.empty() && worker.role >= KVR_ROLE_DECODE;
    return first_token_s + prices_.prefill_s(worker, own_s) + pull_s +
           (is_kept_free ? std::max(own_s / std::min(worker.slowness, 1.0) - worker.step_s, 0.0) : 0);
  }

  // Having it computed on the best source that the gate allows for each worker.
  void plan_splits(const kvr::Context& context) {
    splits_.assign(context.worker_count(), {});
    prefillers_.clear();
    const kvr_sources& sources = context.sources();
    for (std::uint32_t s = 0; s < sources.count; ++s) {
      if (sources.can_prefill[s] != 0) prefillers_.push_back({0, s});
    }
    for (Split& each : prefillers_) {
      const kvr_worker& worker = *sources.workers[each.source];
      each.delay_s = wait_s(worker) + sources.prefill_s[each.source] +
                     prices_.prefill_s(worker, sources.work_s[each.source]) + worker.added_s;
    }
    // Among equals, new prompts go to the cache that has been given least.
    std::ranges::sort(prefillers_, {}, [&](const Split& each) {
      return std::tuple(each.delay_s, churn_.prefilled_tokens(*sources.workers[each.source]), each.source);
    });
    for (std::uint32_t i = 0; i < context.worker_count(); ++i) {
      for (const auto [delay_s, source] : prefillers_) {
        const std::optional<kvr_transfer> split = context.transfer(KVR_TRANSFER_SPLIT, source, i);
        if (!split) continue;
        const kvr_worker& worker = context.worker(i);
        const double arrival_s = std::max(delay_s, split->wait_s) + split->seconds;
        splits_[i] = {std::max(arrival_s, wait_s(worker)) + slot_wait_s(worker) + split->prefill_s + worker.step_s,
                      source};
        break;
      }
    }
  }

  // Having the reply written on this worker, and the conversation kept there.
  double stay_s(const kvr::Context& context, std::uint32_t i) const {
    constexpr double kChurnWithPulls = 0.4;
    const kvr_worker& worker = context.worker(i);
    const double adapter_s = context.prefix().adapter_resident[i] == 0 ? adapter_load_ms_ / 1e3 : 0;
    const double eviction_s = churn_.eviction_s(worker, sessions_, prices_.least_work_s() * worker.slowness);
    return adapter_s + prices_.reply_s(context, i) + (pulls_.are_common() ? kChurnWithPulls : 1) * eviction_s;
  }

  // Its engine gets a few more than it runs, so that it never waits for us.
  static bool is_full(const kvr_worker& worker) {
    return worker.batch_limit != 0 && worker.inflight > worker.batch_limit + worker.batch_limit / 4;
  }

  double slot_wait_s(const kvr_worker& worker) const {
    const std::uint32_t slots = worker.batch_limit != 0 ? worker.batch_limit : saturated_at_;
    if (slots == 0 || worker.inflight < slots) return 0;
    return admission_.reply_s() * (worker.inflight + 1 - slots) / slots;
  }

  // How long the worker has more to do than it needs to fill its next step. Until then, holding costs it nothing.
  static double spare_backlog_s(const kvr_worker& worker) {
    // Far behind its predictions, it is waiting for something that we cannot see, and holding would not help.
    if (worker.firm_tokens == 0 || worker.overdue_s > worker.queued_s + 1) return 0;
    const double full_step_s = worker.queued_s * worker.chunk_tokens / static_cast<double>(worker.queued_tokens);
    return worker.firm_s - std::max(kShortestHoldS, full_step_s);
  }

  double ageing_ = 0.05;
  double adapter_load_ms_ = 200;

  double now_s_ = 0;
  double usual_prefill_s_ = 0.1;  // Stands for a request from elsewhere.
  kvr::PerWorker<Failures> failures_;
  std::uint32_t saturated_at_ = 0;
  Prices prices_;
  Churn churn_;
  Sessions sessions_;
  Admission admission_;
  KvLinks links_;
  Pulls pulls_;
  std::vector<KvLoad> loads_;  // Scratch, by candidate worker, as is the next.
  std::vector<Split> splits_;
  std::vector<Split> prefillers_;  // Scratch: the sources, from the best on.
};

}  // namespace
}  // namespace least_delay

KVR_STRATEGY(least_delay::LeastDelay, "least_delay",
             "The least time added to all replies, with a queue that lets short prompts pass")
