// Sends each request where it, and the requests after it, will wait least.
//
// A worker's score is the time to this request's first token there: its backlog, plus the prefill of what it lacks, or
// the loading of stored KV where that is quicker. Three things are added. Work that another worker would not have to do
// has a price, which rises steeply as the fleet fills, since everyone behind pays for it; but a prefix that many
// requests share is worth a second copy, so its cost is split among them. A crowded worker makes every token slow.
// And new content pushes old content out, so it goes where the cache has lately been given least; a new conversation
// brings all its later turns along.
//
// Engines serve prefills in order, so a short prompt sent behind a long one is stuck. While the best worker is known to
// have enough to fill its next step, the request waits in the router's queue, where the shortest goes first and age
// evens that out.
//
// Where workers can move KV, a worker's score is that of its cheapest plan: whole, with a pull, or split. A prefill
// holds up the replies on its worker, and a split pays a transfer to avoid that.
//
// When long conversations outgrow the caches, cold ones wait for room: see admission.hpp.
//
// O(workers × KDNs) per pick. docs/strategies.md says where it loses. The defaults were set with
// bench/studies/headline.py and the built-in workloads; halving or doubling one changes little.
#define KVR_NEEDS_MINOR 1u

#include <algorithm>
#include <cmath>

#include "admission.hpp"
#include "failures.hpp"
#include "kv_links.hpp"
#include "kvroute/strategy.hpp"
#include "pulls.hpp"
#include "sessions.hpp"

namespace least_delay {
namespace {

class LeastDelay {
 public:
  static constexpr std::uint32_t kFlags = KVR_FLAG_SHORTLIST | KVR_FLAG_ADDS_DELAY;

  void parameters(kvr::Parameters& p) {
    p.number("idle_price", idle_price_, 0, 1e3, "What a second of avoidable work costs on an idle fleet, in seconds");
    p.number("busy_price", busy_price_, 0, 1e3, "What it costs on top of that when every worker has a backlog");
    p.number("stall_price", stall_price_, 0, 1e3,
             "And for each request in flight on a worker, where conversations are long");
    p.number("spread", spread_, 0, 1e3, "How much each request that shares a prefix cheapens another copy of it");

    p.number("churn_weight", churn_weight_, 0, 1e3,
             "How much it shuns a cache that has lately been given more than its share");
    p.number("growth_weight", growth_weight_, 0, 1e3,
             "How much of a new conversation's later turns counts as given to that cache");
    p.number("step_weight", step_weight_, 0, 1e3, "How many of a worker's decode steps count");
    p.number("inflight_ms", inflight_ms_, 0, 1e6, "What each request in flight on a worker costs");
    p.number("open_ms", open_ms_, 0, 1e9, "Hold no request for a worker with less backlog than this");
    p.number("ageing", ageing_, 0, 1e3, "A second in the queue counts as this many seconds less work");
    p.number("adapter_load_ms", adapter_load_ms_, 0, 1e6, "What it costs to load an adapter that is not resident");
    p.number("split_weight", split_weight_, 0, 1e3,
             "What a second of prefill costs for each reply that it holds up, where a split could avoid that");
    p.number("link_price", link_price_, 0, 1e3, "What a second of a pull costs, beside the wait for it");
    admission_.parameters(p);
    links_.parameters(p);
  }

  kvr::Decision select(const kvr::Context& context) {
    if (context.worker_count() == 0) return kvr::place(KVR_NONE);
    links_.plan(context, loads_);
    pulls_.plan(context, loads_);
    const Outlook outlook = survey(context);
    const auto* evidence = context.extension<kvr_evidence>(KVR_EXT_EVIDENCE);
    saturated_at_ = evidence != nullptr ? evidence->saturated_at(context.handle()) : 0;
    if (saturated_at_ > kFewSlots) saturated_at_ = 0;
    plan_splits(context, outlook);
    const double now_s = context.now_s();
    const bool is_careful = admission_.applies(context);
    const kvr_request& request = context.request();
    const bool may_wait =
        is_careful && request.attempt == 0 && Admission::is_needed(context) && Admission::fits_somewhere(context);
    // A worker that the request may go to now comes before any other.
    const auto rank = [&](std::uint32_t i) {
      const kvr_worker& worker = context.worker(i);
      const double delay_s = std::min(whole_s(context, outlook, i), splits_[i].delay_s) + stay_s(context, outlook, i) +
                             failures_[worker].delay_s(now_s) + worker.added_s;
      if (!is_careful) return std::pair(false, delay_s);
      const double risk = admission_.risk(context, i);
      const bool is_open = !may_wait || Admission::is_warm(context, i) ||
                           (request.is_behind == 0 && admission_.has_room(worker, risk, request.first_try_s));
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
    const bool is_split = splits_[best].delay_s < whole_s(context, outlook, best);
    if (is_split) decision.prefill_worker = splits_[best].source;
    if (!is_split) decision.kv_source = loads_[best].source;
    const kvr_worker& prefiller = is_split ? *context.sources().workers[decision.prefill_worker] : context.worker(best);
    const double way_s = pulls_.right_of_way_s(prefiller, work_s(outlook, best), now_s);
    // A pull runs while the worker is still busy.
    const double lead_s = decision.kv_source != KVR_NONE ? loads_[best].transfer_s : 0;
    if (may_wait && rank(best).first) {
      decision.action = KVR_WAIT_FOR_ROOM;
      decision.priority = now_s - request.first_try_s;
      decision.retry_s = admission_.retry_s();
    } else if (const double spare_s = std::max(spare_backlog_s(prefiller), way_s) - lead_s;
               request.waits_for_room == 0 && (spare_s > 0 || is_full(context.worker(best)))) {
      decision.action = KVR_DEFER;
      // A request that holds a slot for its whole reply is not short for having a short prompt.
      const double cost_s = saturated_at_ != 0 ? 0 : outlook.least_work_s * context.worker(best).slowness;
      decision.priority = cost_s + ageing_ * (now_s - context.request().waited_s);
      decision.retry_s = spare_s;
    }
    return decision;
  }

  void placed(const kvr::Context& context, const kvr_placement& placement) {
    usual_prefill_s_ += 0.02 * (context.prefix().prefill_s[placement.worker] - usual_prefill_s_);
    links_.plan(context, loads_);
    if (!Admission::is_warm(context, placement.worker)) admission_.note_cold_start(context.request().first_try_s);
    links_.book(context, loads_[placement.worker]);
    pulls_.placed(context, placement);
    // Tokens are forgotten as fast as the fleet's caches turn over.
    double all_cache = 0;
    for (const kvr_worker* worker : context.workers()) all_cache += static_cast<double>(worker->cache_tokens);
    const double added = context.uncached_tokens(placement.worker);
    const double kept = std::exp(-added / all_cache);
    for (const kvr_worker* worker : context.workers()) new_tokens_[*worker] *= kept;
    new_tokens_[context.worker(placement.worker)] += added;
    if (const std::uint32_t source = placement.prefill_worker; source != KVR_NONE) {
      const kvr_sources& sources = context.sources();
      for (std::uint32_t s = 0; s < sources.count; ++s) prefilled_tokens_[*sources.workers[s]] *= kept;
      prefilled_tokens_[*sources.workers[source]] += context.request().prompt_tokens - sources.cached_tokens[source];
    }
    if (placement.word != kNoPrompt) sessions_.placed(context, context.worker(placement.worker));
  }

  void node_joined(std::uint32_t kind, const kvr_node& node) {
    links_.joined(kind, node);
    pulls_.joined(kind, node);
    new_tokens_.joined(kind, node);
    prefilled_tokens_.joined(kind, node);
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

  // What is the same for every worker. Times are as on a worker of slowness 1.
  struct Outlook {
    const kvr_prefix& prefix;
    double growth;  // The tokens that a new conversation brings in its later turns.
    double now_s;
    double least_work_s = HUGE_VAL;
    double avoidable_weight = 0;  // Beyond this request's own wait for that work; -1 would make it free.
    double inflight_s = 0;
    double growth_s = 0;  // The work of the later turns that would follow this one. As on the quickest worker.
    double mean_churn = 1e-12;
  };

  struct Split {
    double delay_s = HUGE_VAL;
    std::uint32_t source = KVR_NONE;
  };

  double work_s(const Outlook& outlook, std::uint32_t i) const {
    return outlook.prefix.work_s[i] * (1 - loads_[i].saved_share);
  }

  double churn(const Outlook& outlook, const kvr_worker& worker) const {
    return (new_tokens_[worker] + outlook.growth * sessions_.started_on(worker)) /
           static_cast<double>(worker.cache_tokens);
  }

  Outlook survey(const kvr::Context& context) const {
    constexpr double kSameWork = 1.001;
    Outlook outlook{context.prefix(), growth_weight_ * sessions_.growth(), context.now_s()};
    double busy = 0, running = 0;
    double mean_inflight = 0;
    double token_s = HUGE_VAL;
    double sharers = 0;  // The most on any worker that has the longest prefix.
    for (std::uint32_t i = 0; i < context.worker_count(); ++i) {
      const double work = work_s(outlook, i) / context.worker(i).slowness;
      if (work * kSameWork < outlook.least_work_s) sharers = 0;
      if (work < outlook.least_work_s * kSameWork) sharers = std::max<double>(sharers, outlook.prefix.sharers[i]);
      outlook.least_work_s = std::min(outlook.least_work_s, work);

      outlook.mean_churn += churn(outlook, context.worker(i));
      token_s = std::min(token_s, outlook.prefix.work_s[i] / context.uncached_tokens(i));
      mean_inflight += context.worker(i).inflight;
      running += context.worker(i).inflight != 0 ? 1 : 0;
      busy += context.worker(i).waiting != 0 ? 1 : 0;
    }
    const kvr_sources& sources = context.sources();
    for (std::uint32_t s = 0; s < sources.count; ++s) {
      if (sources.workers[s]->role == KVR_ROLE_PREFILL && sources.can_prefill[s] != 0)
        outlook.least_work_s = std::min(outlook.least_work_s, sources.work_s[s] / sources.workers[s]->slowness);
    }
    outlook.mean_churn /= context.worker_count();
    mean_inflight /= context.worker_count();
    // Moving a long conversation takes a long prefill, which stalls every reply that is being written there.
    const double stall_price = admission_.applies(context) ? stall_price_ * mean_inflight : 0;
    const double price = idle_price_ + stall_price + busy_price_ * std::pow(busy / context.worker_count(), 4);
    outlook.avoidable_weight = (1 + price) / (1 + spread_ * std::max(sharers - 1, 0.0)) - 1;
    // A busy fleet spreads conversations by their load alone.
    if (sessions_.is_first_turn(context))
      outlook.growth_s = outlook.growth * token_s * (1 - running / context.worker_count());

    // Where replies are not streamed, backlogs are guesses and nobody waits for a first token. So a request in flight
    // outweighs a short prefill, and such traffic stays balanced on workers far slower than we think.
    // In a large batch, one more matters less.
    constexpr double kShortPrefillS = 0.04;
    constexpr double kFewInFlight = 3;
    outlook.inflight_s = inflight_ms_ / 1e3 + (context.request().streamed != 0
                                                   ? 0
                                                   : 1.5 * std::min(outlook.least_work_s, kShortPrefillS) *
                                                         kFewInFlight / std::max(mean_inflight, kFewInFlight));
    return outlook;
  }

  double wait_s(const kvr_worker& worker) const {
    return worker.backlog_s + worker.overdue_s + worker.foreign_waiting * usual_prefill_s_;
  }

  // Work of less than a step is hardly noticed. A decode worker is kept free for replies that have yet to come too.
  double stall_s(const kvr_worker& worker, double work_s) const {
    if (prefillers_.empty() || worker.role == KVR_ROLE_PREFILL) return 0;
    return std::max(work_s - worker.step_s, 0.0) *
           ((worker.role == KVR_ROLE_BOTH ? 0 : 1) + split_weight_ * worker.inflight);
  }

  // Having the prompt computed on this worker, with whatever it would load.
  double whole_s(const kvr::Context& context, const Outlook& outlook, std::uint32_t i) const {
    const kvr_worker& worker = context.worker(i);
    if (worker.role == KVR_ROLE_DECODE_ONLY && splits_[i].source != KVR_NONE) return HUGE_VAL;
    const double way_s = pulls_.right_of_way_s(worker, work_s(outlook, i), outlook.now_s);
    const double first_token_s = std::max({wait_s(worker) + slot_wait_s(worker), loads_[i].transfer_s, way_s}) +
                                 outlook.prefix.prefill_s[i] * (1 - loads_[i].saved_share);
    const double avoidable_s = work_s(outlook, i) - outlook.least_work_s * worker.slowness;
    const double pull_s = loads_[i].source != KVR_NONE ? link_price_ * loads_[i].link_s : 0;
    return first_token_s + outlook.avoidable_weight * avoidable_s + stall_s(worker, work_s(outlook, i)) + pull_s;
  }

  // Having it computed on the best source that the gate allows for each worker.
  void plan_splits(const kvr::Context& context, const Outlook& outlook) {
    splits_.assign(context.worker_count(), {});
    prefillers_.clear();
    const kvr_sources& sources = context.sources();
    for (std::uint32_t s = 0; s < sources.count; ++s) {
      if (sources.can_prefill[s] != 0) prefillers_.push_back({0, s});
    }
    for (Split& each : prefillers_) {
      const kvr_worker& worker = *sources.workers[each.source];
      const double work_s = sources.work_s[each.source];
      each.delay_s = wait_s(worker) + sources.prefill_s[each.source] + stall_s(worker, work_s) +
                     outlook.avoidable_weight * (work_s - outlook.least_work_s * worker.slowness) + worker.added_s;
    }
    // Among equals, new prompts go to the cache that has been given least.
    std::ranges::sort(prefillers_, {}, [&](const Split& each) {
      return std::tuple(each.delay_s, prefilled_tokens_[*sources.workers[each.source]], each.source);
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
  double stay_s(const kvr::Context& context, const Outlook& outlook, std::uint32_t i) const {
    const kvr_worker& worker = context.worker(i);
    const double adapter_s = outlook.prefix.adapter_resident[i] == 0 ? adapter_load_ms_ / 1e3 : 0;
    constexpr double kChurnWithPulls = 0.4;
    const double weight = churn_weight_ * (pulls_.are_common() ? kChurnWithPulls : 1);
    const double eviction_s = weight * (outlook.least_work_s * worker.slowness + outlook.growth_s) *
                              std::min(churn(outlook, worker) / outlook.mean_churn, 2.0);
    const double crowding_s = step_weight_ * worker.step_s + outlook.inflight_s * worker.slowness * worker.inflight;
    return adapter_s + crowding_s + eviction_s;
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
  double spare_backlog_s(const kvr_worker& worker) const {
    // Far behind its predictions, it is waiting for something that we cannot see, and holding would not help.
    if (worker.firm_tokens == 0 || worker.overdue_s > worker.queued_s + 1) return 0;
    const double full_step_s = worker.queued_s * worker.chunk_tokens / static_cast<double>(worker.queued_tokens);
    return worker.firm_s - std::max(open_ms_ / 1e3, full_step_s);
  }

  double idle_price_ = 0.5;
  double busy_price_ = 6;
  double stall_price_ = 1;
  double spread_ = 0.6;
  double churn_weight_ = 1;
  double growth_weight_ = 1;
  double step_weight_ = 4;
  double inflight_ms_ = 1;
  double open_ms_ = 30;
  double ageing_ = 0.05;
  double adapter_load_ms_ = 200;
  double split_weight_ = 0.1;
  double link_price_ = 2;

  double usual_prefill_s_ = 0.1;             // Stands for a request from elsewhere.
  kvr::PerWorker<double> new_tokens_;        // Lately put into its cache.
  kvr::PerWorker<double> prefilled_tokens_;  // The same, as the source of splits.
  kvr::PerWorker<Failures> failures_;
  std::uint32_t saturated_at_ = 0;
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
             "The lowest expected delay, with a queue that lets short prompts pass")
