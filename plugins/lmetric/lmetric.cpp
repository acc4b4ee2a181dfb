// In the style of LMetric: the tokens that a worker would have to prefill, times its batch size. The product needs no
// weights. O(workers) per pick. It counts tokens and not time, so it loses on unequal workers and very long prompts.
#include <cmath>

#include "kvroute/strategy.hpp"

namespace {

struct LMetric {
  double batch_exponent = 1;

  void parameters(kvr::Parameters& p) {
    p.number("batch_exponent", batch_exponent, 0, 8, "The power of the batch size; 1 as published");
  }

  kvr::Decision select(const kvr::Context& context) const {
    return kvr::place(context.best([&](std::uint32_t i) {
      const kvr_worker& worker = context.worker(i);
      return static_cast<double>(worker.queued_tokens + context.uncached_tokens(i)) *
             std::pow(worker.inflight + 1.0, batch_exponent);
    }));
  }
};

}  // namespace

KVR_STRATEGY(LMetric, "lmetric", "Tokens to prefill times requests in flight, in the style of LMetric")
