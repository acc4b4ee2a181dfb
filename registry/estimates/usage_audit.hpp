#pragma once

#include <array>

#include "registry/estimates/usage.hpp"

namespace kvroute {

// Decides which of one worker's usage reports can be believed. Some engines and gateways send constants, on some of
// their APIs.
class UsageAudit {
 public:
  // Engines leave the cached count out on a miss, and also when they never report it. It is 0 once the worker has
  // reported any.
  void fill_in(Usage& usage);
  // Removes from `usage` what is impossible or constant. `size` is that of the prompt as we counted it, in any unit.
  void screen(Api api, std::uint64_t size, Usage& usage);

  // Cached counts are trusted once they have borne out a hit that we predicted, and a prediction of another size.
  void note_agreement(Api api, std::uint32_t cached_tokens, bool was_hit);
  // After a count that cannot be true, that trust must be earned again.
  void note_absurdity(Api api);
  bool trusts_cached(Api api) const;

 private:
  struct Reports {
    std::uint64_t last_size = 0;
    std::uint32_t last_prompt_tokens = 0;
    std::uint32_t constant_prompt_tokens = 0;  // Reported for prompts of different sizes.
    double last_prefill_s = 0;
    std::optional<std::uint32_t> first_agreement;
    bool agreements_differ = false;
    bool agreed_on_hit = false;
  };

  bool reports_cached_ = false;
  std::array<Reports, kApiCount> reports_;
};

}  // namespace kvroute
