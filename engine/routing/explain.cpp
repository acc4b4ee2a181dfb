#include "engine/routing/explain.hpp"

namespace kvroute {

namespace {

void explain_transfers(Context& context, std::vector<Explanation::TransferOffer>& out) {
  Sources& sources = context.sources();
  for (std::uint32_t w = 0; w < context.candidates().worker_count; ++w) {
    for (std::uint32_t s = 0; s < sources.view().count && out.size() < Explanation::kMaxTransfers; ++s) {
      for (const TransferKind kind : {TransferKind::split, TransferKind::pull}) {
        if (const std::optional<Sources::Move> move = sources.offer(kind, s, w))
          out.push_back(
              {kind, sources.worker(s).spec, context.workers()[w]->spec, move->price, sources.ruling(*move, w)});
      }
    }
  }
}

}  // namespace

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
  explain_transfers(context, explanation.transfers);
  return explanation;
}

}  // namespace kvroute
