#include "registry/estimates/decode_fit.hpp"

#include <algorithm>

namespace kvroute {
namespace {

constexpr double kFewestStreams = 12, kStreamsRemembered = 200;
constexpr std::uint32_t kFewestSteps = 3;
// A stream that has shared more of its time with prefills says too little of decoding.
constexpr double kMostPrefillShare = 0.25;

}  // namespace

DecodeFit::Mark DecodeFit::advance(std::uint64_t context_tokens, Time now) {
  if (now <= sums_.at) return sums_;
  sums_.context_token_s += static_cast<double>(context_tokens) * to_seconds(now - sums_.at);
  sums_.at = now;
  return sums_;
}

void DecodeFit::observe(const Mark& from, std::uint32_t steps) {
  const double took_s = to_seconds(sums_.at - from.at), prefill_s = sums_.prefill_s - from.prefill_s;
  if (steps < kFewestSteps || prefill_s >= kMostPrefillShare * took_s) return;
  count_ = std::min(count_ + 1, kStreamsRemembered);
  const double weight = 1 / count_;
  const double x = (sums_.context_token_s - from.context_token_s) / took_s - mean_x_,
               y = (took_s - prefill_s) / steps - mean_y_;
  mean_x_ += weight * x;
  mean_y_ += weight * y;
  xx_ = (1 - weight) * (xx_ + weight * x * x);
  xy_ = (1 - weight) * (xy_ + weight * x * y);
  yy_ = (1 - weight) * (yy_ + weight * y * y);
  line_.reset();
  // The context must explain half of how the times vary.
  if (count_ < kFewestStreams || xy_ <= 0 || 2 * xy_ * xy_ < xx_ * yy_) return;
  const double idle_s = std::max(mean_y_ - xy_ / xx_ * mean_x_, 0.1 * mean_y_);
  line_ = {idle_s, (mean_y_ - idle_s) / mean_x_};
}

std::optional<DecodeFit::Line> DecodeFit::line_unlike(const CostModel& costs) const {
  if (!line_) return std::nullopt;
  const auto is_close = [](double a, double b) { return a < 2 * b && b < 2 * a; };
  const bool agrees = is_close(mean_y_, costs.decode_step_s(0, mean_x_)) &&
                      is_close(line_->idle_s / mean_y_, costs.step_s / costs.decode_step_s(0, mean_x_));
  return agrees ? std::nullopt : line_;
}

}  // namespace kvroute
