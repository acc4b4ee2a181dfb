#include "registry/estimates/eviction_harm.hpp"

#include <algorithm>

namespace kvroute {
namespace {

constexpr double kRequestsRemembered = 64;
// Of the tokens, the share that must be lost for the harm to be seen, and the share below which it is forgotten.
constexpr double kHarmful = 0.05, kHarmless = 0.002;

}  // namespace

void EvictionHarm::note(const Request& request) {
  const double earlier = std::min(request.earlier_tokens, request.tokens);
  for (double* sum : {&tokens_, &new_, &lost_, &spared_}) *sum *= 1 - 1 / kRequestsRemembered;
  tokens_ += request.tokens;
  new_ += request.tokens - earlier;

  const double feared = std::max(earlier - request.expected_tokens, 0.0);
  double lost = 0;
  if (request.cached_tokens) {
    lost = std::max(earlier - *request.cached_tokens, 0.0);
  } else if (request.engines_miss_share) {
    lost = earlier * std::max(*request.engines_miss_share - new_ / tokens_, 0.0);
  } else if (request.took_as_expected) {
    lost = *request.took_as_expected ? feared : 0;
  } else {
    return;
  }
  // One long prompt cannot tip the balance alone.
  const double most = tokens_ * kHarmful / 2;
  lost_ += std::min(lost, most);
  spared_ += std::min(feared, most) - std::min(lost, most);
  is_seen_ = lost_ > std::max(spared_, tokens_ * (is_seen_ ? kHarmless : kHarmful));
}

}  // namespace kvroute
