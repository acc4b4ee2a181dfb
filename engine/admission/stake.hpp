#pragma once

#include "engine/admission/overload.hpp"
#include "engine/admission/tenant_order.hpp"
#include "registry/registry.hpp"

namespace kvroute {

// All the requests for one model on one pool's workers.
struct Demand {
  Demand(const SheddingSettings& settings, ModelEstimates& learned) : overload(settings), estimates(learned) {}

  Overload overload;
  TenantOrder tenants;
  ModelEstimates& estimates;
  std::size_t waiting = 0;
  bool is_held_on_trial = false;  // By the latest hold. Nothing is refused for a limit that is not yet borne out.
  std::int32_t spared_below = INT32_MIN;  // The priorities that were not refused with the last excess.
};

// One request's part in a Demand, for as long as it lives.
class Stake {
 public:
  Stake(Demand& all, const Request& request, std::uint32_t prompt_tokens, Time now)
      : demand(all),
        tokens(prompt_tokens),
        account_(request.weight > 0 ? &all.tenants.open(request, tokens, now) : nullptr) {}
  Stake(const Stake&) = delete;
  Stake& operator=(const Stake&) = delete;
  ~Stake() {
    stop_waiting();
    if (has_waited() && !is_placed_) --demand.waiting;
    count_as_load(false);
    if (account_ != nullptr) demand.tenants.close(*account_, tokens);
  }

  // A request that waits for anything but a busy worker is no sign of an overload.
  void count_as_load(bool counts) {
    if (std::exchange(counts_, counts) == counts) return;
    if (counts) return demand.overload.opened();
    demand.overload.closed(is_unserved);
  }

  // Its turn, if it were to wait. That is fixed once it does.
  double turn() const { return turn_ || account_ == nullptr ? turn_.value_or(0) : demand.tenants.turn(*account_); }
  bool has_waited() const { return turn_.has_value(); }
  void wait(double prefill_s) {
    turn_ = turn();
    ++demand.waiting;
    if (account_ != nullptr) account_->waiting += waiting_ = demand.tenants.on_clock(*account_, prefill_s);
  }
  // It no longer stands in the way of its tenant's later requests.
  void stop_waiting() {
    if (account_ != nullptr) account_->waiting -= std::exchange(waiting_, 0);
  }
  void placed(double prefill_s) {
    is_placed_ = true;
    if (has_waited()) --demand.waiting;
    count_as_load(true);
    if (account_ != nullptr) demand.tenants.charge_prefill(*account_, prefill_s);
    stop_waiting();
  }
  void finished(double decode_s) {
    if (account_ != nullptr) demand.tenants.charge_decode(*account_, decode_s);
  }

  bool is_light() const { return account_ != nullptr && demand.tenants.is_light(*account_); }
  // Whether its tenant alone asks for far more than the workers do, beside others, and then whether that is no chance.
  bool may_be_flood() const {
    return account_ != nullptr && demand.overload.is_steep() && demand.tenants.is_dominant(*account_);
  }
  bool is_flood() const { return may_be_flood() && demand.overload.is_growing(); }

  Demand& demand;
  const std::uint32_t tokens;  // Of its prompt; at least 1.
  bool may_be_shed = false;    // By its latest hold.
  bool is_unserved = false;    // It is leaving with no answer: refused, or given up by its client.

 private:
  TenantOrder::Account* account_;
  bool counts_ = false, is_placed_ = false;
  std::optional<double> turn_;
  double waiting_ = 0;
};

}  // namespace kvroute
