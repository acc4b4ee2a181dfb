#include "registry/estimates/work_meter.hpp"

#include <algorithm>

namespace kvroute {

void WorkMeter::advance(const CostModel& costs, Batch others, double prefill_s, double queued_tokens, Time now) {
  // A reply that hangs must not seem to grow without bound.
  constexpr double kMostSteps = 100'000;
  if (now <= sums_.at) return;
  const double seconds = to_seconds(now - sums_.at);
  sums_.at = now;
  const double batch = decoding_.requests + others.requests;
  if (batch == 0 && queued_tokens == 0) return;
  const double context = decoding_.tokens + others.tokens + std::max(written_tokens(), 0.0);
  const double prefill_share = prefill_s > 0 ? std::min(prefill_s / seconds, 1.0) : 0;
  const double chunks = prefill_s > 0 ? queued_tokens / costs.chunk_tokens * std::min(seconds / prefill_s, 1.0) : 0;
  const double steps = std::min(
      chunks + seconds * (1 - prefill_share) / std::max(costs.decode_step_s(batch, context), 1e-6), kMostSteps);
  sums_.steps += steps;
  sums_.batch_steps += steps * batch;
  sums_.context_steps += steps * (context + decoding_.requests * steps / 2);
}

double WorkMeter::begin_decoding(double prompt_tokens) {
  decoding_ = {decoding_.requests + 1, decoding_.tokens + prompt_tokens};
  began_ += sums_.steps;
  return sums_.steps;
}

void WorkMeter::end_decoding(double prompt_tokens, double began) {
  decoding_ = {decoding_.requests - 1, decoding_.tokens - prompt_tokens};
  began_ = decoding_.requests == 0 ? 0 : began_ - began;
}

CostSample WorkMeter::between(const Reading& from, const Reading& to) {
  const double steps = std::max(to.steps - from.steps, 1e-9);
  return {.seconds = to_seconds(to.at - from.at),
          .batch = (to.batch_steps - from.batch_steps) / steps,
          .context = (to.context_steps - from.context_steps) / steps,
          .others_tokens = std::max(to.tokens - from.tokens, 0.0),
          .others_pairs = std::max(to.pairs - from.pairs, 0.0),
          .doubtful_tokens = from.doubtful_tokens + to.doubtful_tokens};
}

}  // namespace kvroute
