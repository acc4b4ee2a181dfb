#include "engine/admission/tenant_limits.hpp"

#include <cassert>

namespace kvroute {

Permit TenantCounts::permit(const std::string& tenant, const TenantLimits& limits) {
  Permit permit;
  if (limits.max_inflight == 0 && limits.max_queued == 0) return permit;
  Account& account = accounts_.try_emplace(tenant, Account{this, tenant, ++numbers_}).first->second;
  ++account.permits;
  permit.account_ = &account;
  return permit;
}

Permit& Permit::operator=(Permit&& other) noexcept {
  leave();
  account_ = std::exchange(other.account_, nullptr);
  state_ = other.state_;
  return *this;
}

void Permit::leave() {
  TenantCounts::Account* account = std::exchange(account_, nullptr);
  if (account == nullptr) return;
  assert(account->inflight + account->queued <= account->permits);
  TenantCounts& owner = *account->owner;
  if (state_ == State::queued) --account->queued;
  if (state_ == State::inflight) --account->inflight;
  if (state_ == State::inflight && account->queued != 0) owner.freed_.push_back(account->number);
  if (--account->permits == 0) owner.accounts_.erase(owner.accounts_.find(account->tenant));
}

bool Permit::may_be_admitted(const TenantLimits& limits) const {
  return account_ == nullptr || state_ == State::inflight || limits.max_inflight == 0 ||
         account_->inflight < limits.max_inflight;
}

bool Permit::may_queue(const TenantLimits& limits) const {
  return account_ == nullptr || state_ != State::fresh || limits.max_queued == 0 ||
         account_->queued < limits.max_queued;
}

void Permit::queue() {
  if (account_ == nullptr || state_ != State::fresh) return;
  state_ = State::queued;
  ++account_->queued;
}

void Permit::admit(Time now) {
  if (account_ == nullptr || state_ == State::inflight) return;
  if (state_ == State::queued) {
    --account_->queued;
    if (account_->admitted_at != kNever) account_->usual_gap += (now - account_->admitted_at - account_->usual_gap) / 2;
  }
  state_ = State::inflight;
  account_->admitted_at = now;
  ++account_->inflight;
}

Duration Permit::time_to_place(Time now) const {
  if (account_ == nullptr || account_->admitted_at == kNever) return {};
  const Duration since = now - account_->admitted_at;
  return std::max(since, account_->usual_gap - since);
}

}  // namespace kvroute
