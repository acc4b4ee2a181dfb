#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/time.hpp"

namespace kvroute {

// Holds each tenant to its tokens_per_minute, by a bucket that takes a minute's tokens and drains at that rate. A
// tenant whose bucket is empty takes no room. Thread: any.
class TokenBudgets {
 public:
  // Beyond this many, tenants that the config does not list are refused until others have drained.
  static constexpr std::size_t kMaxTenants = 100'000;
  static constexpr double kFirstUsualReply = 256;

  struct Account {
    std::string_view tenant;
    std::uint64_t per_minute = 0;
    bool is_listed = true;
  };
  struct Verdict {
    bool is_granted = false;
    std::uint64_t remaining = 0;
    Duration reset{};        // Until the whole limit is free again.
    Duration retry_after{};  // Until these tokens are.
    double taken = 0;        // Or what it would have taken.
  };
  // What one router tells the others.
  struct Charge {
    std::string tenant;
    std::uint64_t per_minute = 0;
    double tokens = 0;      // Below zero for a refund.
    bool is_total = false;  // It is all that the bucket holds, and not a change.
  };

  // What a request will need.
  struct Need {
    double prompt = 0;
    double replies = 0;
    double limit = HUGE_VAL;  // Of each reply. Clients state far more than they use.

    double tokens(double usual_reply) const { return std::ceil(prompt + replies * std::min(limit, usual_reply)); }
  };

  // It takes the prompt and the tenant's usual replies, and at most a minute's tokens.
  Verdict take(const Account& account, const Need& need, Time now);
  // Corrects what was taken, by a refund if `tokens` are below zero.
  void correct(const Account& account, double tokens, Time now);
  void note_reply(const Account& account, double tokens, Time now);

  // While it is publishing, this router's charges are kept until they are taken.
  std::vector<Charge> take_charges(bool keep_publishing);
  // What a router that has just connected must apply ahead of the next charges.
  std::vector<Charge> totals(Time now);
  void apply(const Charge& charge, Time now);
  // Rises with every charge.
  std::uint64_t revision() const { return revision_; }

 private:
  struct Bucket {
    double tokens = 0;
    double per_s = 0;
    Time at;
    double usual_reply = kFirstUsualReply;

    double tokens_at(Time now) const { return std::max(tokens - per_s * std::max(to_seconds(now - at), 0.0), 0.0); }
  };

  // Null if there is no room for it.
  Bucket* bucket_of(const Account& account, Time now);
  void add(Bucket& bucket, const Account& account, double tokens);

  std::mutex mutex_;
  std::unordered_map<std::string, Bucket> buckets_;
  Time swept_at_;
  std::atomic<std::uint64_t> revision_ = 0;
  bool is_publishing_ = false;
  std::vector<Charge> unpublished_;
};

}  // namespace kvroute
