// Sends each request to the worker with the least to do before its first token: the prompt tokens that are queued
// there, those of this prompt that its cache lacks, and a price for each request in flight.
#include <string>

#include "kvroute/strategy.hpp"

namespace {

class Policy {
 public:
  // A member's first value is its default. The host checks the range.
  void parameters(kvr::Parameters& p) {
    p.number("inflight_tokens", inflight_tokens_, 0, 1e6, "What a request in flight costs, in prompt tokens");
  }

  // Proposes. It may be asked about one request several times, so it changes nothing.
  kvr::Decision select(const kvr::Context& context) const {
    return kvr::place(context.best([&](std::uint32_t i) {
      const kvr_worker& worker = context.worker(i);
      const auto tokens = static_cast<double>(worker.queued_tokens + context.uncached_tokens(i));
      return tokens + inflight_tokens_ * worker.inflight;
    }));
  }

  // Optional. Commits: cursors and affinities move here.
  void placed(const kvr::Context& /*context*/, const kvr_placement& /*placement*/) { ++placed_; }

  // Optional. Shown at /debug/strategy.
  std::string debug_json() const { return R"({"placed":)" + std::to_string(placed_) + "}"; }

 private:
  double inflight_tokens_ = 100;
  std::uint64_t placed_ = 0;
};

}  // namespace

KVR_STRATEGY(Policy, "%NAME%", "The least work ahead of the first token")
