#include "registry/estimates/usage_audit.hpp"

#include <algorithm>
#include <utility>

namespace kvroute {

void UsageAudit::fill_in(Usage& usage) {
  reports_cached_ = reports_cached_ || usage.cached_tokens;
  if (reports_cached_ && usage.prompt_tokens && !usage.cached_tokens) usage.cached_tokens = 0;
}

void UsageAudit::screen(Api api, std::uint64_t size, Usage& usage) {
  Reports& reports = reports_[static_cast<std::size_t>(api)];
  // No clock gives the same reading twice in a row.
  if (usage.prefill_s && std::exchange(reports.last_prefill_s, *usage.prefill_s) == *usage.prefill_s)
    usage.prefill_s.reset();

  const std::uint32_t tokens = usage.prompt_tokens.value_or(0);
  bool is_constant = false;
  for (Reports& other : reports_) {
    const auto [smaller, larger] = std::minmax(size, other.last_size);
    if (tokens != 0 && tokens == other.last_prompt_tokens && larger - smaller > smaller / 50 + 32)
      other.constant_prompt_tokens = tokens;
    is_constant = is_constant || tokens == other.constant_prompt_tokens;
  }
  if (tokens == 0 || is_constant) {
    usage.prompt_tokens.reset();
  } else if (tokens != reports.last_prompt_tokens) {
    reports.last_prompt_tokens = tokens;
    reports.last_size = size;
  }
  if (usage.cached_tokens > usage.prompt_tokens) {
    usage.cached_tokens.reset();
    note_absurdity(api);
  }
}

void UsageAudit::note_agreement(Api api, std::uint32_t cached_tokens, bool was_hit) {
  Reports& reports = reports_[static_cast<std::size_t>(api)];
  if (!reports.first_agreement) reports.first_agreement = cached_tokens;
  if (cached_tokens != *reports.first_agreement) reports.agreements_differ = true;
  if (was_hit) reports.agreed_on_hit = true;
}

void UsageAudit::note_absurdity(Api api) { reports_[static_cast<std::size_t>(api)].agreed_on_hit = false; }

bool UsageAudit::trusts_cached(Api api) const {
  const Reports& reports = reports_[static_cast<std::size_t>(api)];
  return reports.agreed_on_hit && reports.agreements_differ;
}

}  // namespace kvroute
