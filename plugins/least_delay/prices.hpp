#pragma once

#include <algorithm>

#include "kvroute/costs.h"
#include "kvroute/strategy.hpp"

namespace least_delay {

// What a placement adds to the time of all replies. Prices are in seconds of a first token, of which one counts as
// `first_token_weight` seconds of any later part of a reply.
class Prices {
 public:
  void parameters(kvr::Parameters& p) {
    p.number("first_token_weight", weight_, 1, 1e6,
             "A second's wait for a first token counts as this many seconds of the rest of a reply");
    p.number("spread", spread_, 0, 1e3,
             "How much each recent request with the same prefix cheapens another copy of it");
  }

  // `least_work_s` is the prefill that the request needs on its best worker, at slowness 1. Of the latest requests,
  // `sharers` had the same prefix.
  void survey(const kvr::Context& context, double least_work_s, double sharers) {
    costs_ = context.extension<kvr_costs>(KVR_EXT_COSTS);
    least_work_s_ = least_work_s;
    reply_tokens_ = costs_->reply_tokens(context.handle());
    context_tokens_ = context.request().prompt_tokens + reply_tokens_ / 2;
    own_share_ = 1 / (1 + spread_ * sharers);
    double inflight = 0, busy = 0;
    for (const kvr_worker* worker : context.workers()) {
      inflight += worker->inflight;
      busy += worker->waiting != 0 ? 1 : 0;
    }
    inflight /= context.worker_count();
    busy /= context.worker_count();
    mean_inflight_ = inflight;
    // Whoever comes next waits for it once no worker is free, and it lengthens the replies that those then meet.
    work_price_ = 0.5 + 6 * (busy * busy) * (busy * busy) + 1.5 * (1 + inflight) / weight_;
    // A long conversation that moves takes up room in two caches, where others have none to spare.
    if (context.request().long_conversations != 0) work_price_ += inflight;
  }

  // Beside the request's own wait for it. A prefill stalls every reply on its worker. What another worker would not
  // have to compute is also lost to the fleet, but all requests with that prefix will use the copy, and so share its
  // cost.
  double prefill_s(const kvr_worker& worker, double work_s) const {
    const double avoidable_s = work_s - least_work_s_ * worker.slowness;
    const double shared_s = (1 - own_share_) * avoidable_s;
    return (work_s - shared_s) * worker.inflight / weight_ + work_price_ * own_share_ * avoidable_s - shared_s;
  }

  // The request's own tokens, and what it adds to each step of the others. Both are stretched by the prefills that will
  // come, which go where they have lately gone: there the batch is small. So busy workers drift apart, into some that
  // take the long prompts and some that write many replies undisturbed.
  double reply_s(const kvr::Context& context, std::uint32_t i) const {
    constexpr double kLargestShare = 0.8;
    // On an idle fleet, the latest prefills tell nothing of the next.
    const double batched = mean_inflight_ / (1 + mean_inflight_);
    const kvr_worker& worker = context.worker(i);
    const kvr_curve& curve = *costs_->curve(context.handle(), i);
    const double added_s = curve.decode_s + curve.context_s * context_tokens_;
    const double steps_s = reply_tokens_ * (worker.step_s + added_s * (1 + worker.inflight));
    return curve.lag_s + doubt_s(context, worker, curve) +
           steps_s / (1 - batched * std::min(curve.prefill_share, kLargestShare)) / weight_;
  }

  double least_work_s() const { return least_work_s_; }

 private:
  // Where the curve may be wrong, counting the requests in flight is safe. What passes for latency may be a wait for a
  // slot. And until the curve is borne out, the backlog of whole replies is a guess, which one request outweighs.
  double doubt_s(const kvr::Context& context, const kvr_worker& worker, const kvr_curve& curve) const {
    constexpr double kShortPrefillS = 0.04;
    const bool is_guess = context.request().streamed == 0 && curve.confidence != KVR_CONFIDENCE_BORNE_OUT;
    const double unexplained_s =
        curve.lag_s + (is_guess ? 4.5 * std::min(least_work_s_, kShortPrefillS) * worker.slowness : 0);
    return unexplained_s * worker.inflight / std::max(mean_inflight_, 3.0);
  }

  double weight_ = 10;
  double spread_ = 1.5;

  // Of the request in hand.
  const kvr_costs* costs_ = nullptr;
  double least_work_s_ = 0, reply_tokens_ = 0, context_tokens_ = 0;
  double own_share_ = 1;   // Of the cost of another copy of its prefix.
  double work_price_ = 0;  // Of a second of work that could be avoided.
  double mean_inflight_ = 0;
};

}  // namespace least_delay
