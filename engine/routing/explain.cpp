#include "engine/routing/explain.hpp"

namespace kvroute {

Explanation explain_offers(Context& context) {
  const kvr_candidates& candidates = context.candidates();
  const kvr_coverage& coverage = context.knowledge().coverage();
  Explanation explanation{context.prompt().chain().tokens};
  for (std::uint32_t w = 0; w < candidates.worker_count; ++w) {
    const kvr_prefix& prefix = *context.prefix();
    explanation.workers.push_back({context.workers()[w]->spec,
                                   *candidates.workers[w],
                                   prefix.cached_tokens[w],
                                   prefix.prefill_s[w],
                                   {prefix.host_tokens[w], prefix.storage_tokens[w]},
                                   prefix.is_exact[w] != 0});
  }
  for (std::uint32_t k = 0; k < candidates.kdn_count; ++k) {
    Explanation::KdnOffer offer{context.knowledge().kdns()[k]->spec, coverage.missing[k], coverage.text_length[k],
                                coverage.kv_length[k]};
    for (std::uint32_t w = 0; w < candidates.worker_count; ++w) {
      const auto [ruling, kv_length, has_kv] = context.assess(k, w);
      offer.pairs.push_back({ruling->verdict, ruling->allowed, ruling->reason, ruling->comparison, kv_length});
    }
    explanation.kdns.push_back(std::move(offer));
  }
  return explanation;
}

}  // namespace kvroute
