#pragma once

#include <unordered_map>

#include "engine/request/request.hpp"

namespace kvroute {

// Remembers when the requests that left without room had first come, so that their retries do not start from the back.
class KeptPlaces {
 public:
  void keep(const Request& request, Time first_try, Time now) {
    if (kept_.size() > 2 * swept_at_ + 64) {
      std::erase_if(kept_, [now](const auto& each) { return each.second.until < now; });
      if (kept_.size() >= kMost) kept_.clear();
      swept_at_ = kept_.size();
    }
    kept_[key_of(request)] = {first_try, now + kKeptFor};
  }

  // `now` unless a place is kept for it.
  Time first_try_of(const Request& request, Time now) const {
    const auto kept = kept_.empty() ? kept_.end() : kept_.find(key_of(request));
    return kept == kept_.end() || kept->second.until < now ? now : kept->second.first_try;
  }

 private:
  static constexpr std::size_t kMost = 65536;
  static constexpr std::chrono::minutes kKeptFor{2};
  struct Kept {
    Time first_try, until;
  };

  static std::uint64_t key_of(const Request& request) {
    const Prompt& prompt = request.prompt;
    return hash64(request.tenant, mix(prompt.blocks.empty() ? prompt.seed : prompt.blocks.back(), prompt.size));
  }

  std::unordered_map<std::uint64_t, Kept> kept_;
  std::size_t swept_at_ = 0;  // Their number after the last sweep.
};

}  // namespace kvroute
