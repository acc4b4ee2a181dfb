#include "engine/request/tenants.hpp"

#include <algorithm>
#include <cassert>

namespace kvroute {

const TenantLimits& TenantSettings::of(const std::string& tenant) const {
  if (const auto own = by_name.find(tenant); own != by_name.end()) return own->second;
  return tenant.empty() ? anonymous : named;
}

Tenants::Permit Tenants::permit(const std::string& tenant, const TenantSettings& settings) {
  const TenantLimits& limits = settings.of(tenant);
  Permit permit;
  if (limits.max_inflight == 0 && limits.max_queued == 0) return permit;
  permit.owner_ = this;
  permit.entry_ = &*accounts_.try_emplace(tenant, Account{++numbers_}).first;
  permit.entry_->second.limits = limits;
  ++permit.entry_->second.permits;
  return permit;
}

Tenants::Permit::~Permit() {
  if (entry_ == nullptr) return;
  Account& account = entry_->second;
  set_queued(false);
  assert(account.permits != 0 && account.admitted <= account.permits && account.queued < account.permits);
  if (admitted_) --account.admitted;
  if (admitted_ && account.queued != 0) owner_->freed_.push_back(account.number);
  if (--account.permits == 0) owner_->accounts_.erase(owner_->accounts_.find(entry_->first));
}

void Tenants::Permit::swap(Permit& other) noexcept {
  std::swap(owner_, other.owner_);
  std::swap(entry_, other.entry_);
  std::swap(admitted_, other.admitted_);
  std::swap(queued_, other.queued_);
}

bool Tenants::Permit::may_be_admitted() const {
  if (entry_ == nullptr) return true;
  const Account& account = entry_->second;
  return account.limits.max_inflight == 0 || account.admitted < account.limits.max_inflight;
}

bool Tenants::Permit::may_queue() const {
  if (entry_ == nullptr || queued_) return true;
  const Account& account = entry_->second;
  return account.limits.max_queued == 0 || account.queued < account.limits.max_queued;
}

void Tenants::Permit::admit(Time now) {
  if (entry_ == nullptr || std::exchange(admitted_, true)) return;
  Account& account = entry_->second;
  if (queued_ && account.admitted_at != kNever)
    account.usual_gap += (now - account.admitted_at - account.usual_gap) / 2;
  account.admitted_at = now;
  ++account.admitted;
}

Duration Tenants::Permit::time_to_place(Time now) const {
  if (entry_ == nullptr || entry_->second.admitted_at == kNever) return {};
  const Duration since = now - entry_->second.admitted_at;
  return std::max(since, entry_->second.usual_gap - since);
}

void Tenants::Permit::step_back() {
  if (entry_ == nullptr || !std::exchange(admitted_, false)) return;
  --entry_->second.admitted;
  if (entry_->second.queued != 0) owner_->freed_.push_back(entry_->second.number);
}

void Tenants::Permit::set_queued(bool queued) {
  if (entry_ == nullptr || queued_ == queued) return;
  queued_ = queued;
  entry_->second.queued += queued ? 1 : -1;
}

}  // namespace kvroute
