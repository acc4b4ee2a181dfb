#include "engine/admission/tenant_order.hpp"

#include <cmath>

namespace kvroute {
namespace {

// A tenant counts for this long after its last request.
constexpr std::chrono::seconds kTenantRemembered(30);
// In usual requests. A tenant that has been quiet is one round ahead.
constexpr double kRound = 4, kServedRemembered = 4096;
// A light tenant has less than twice this part of its share, and a dominant one leaves the others less than this.
constexpr double kSmallPart = 0.25;

}  // namespace

TenantOrder::Account& TenantOrder::open(const Request& request, std::uint32_t tokens, Time now) {
  // Two for each that can be added keeps the list short, and no request pays for many.
  for (int i = 0; i < 2 && !accounts_.empty() && now - accounts_.front().seen > kTenantRemembered; ++i) {
    Account& oldest = accounts_.front();
    if (oldest.open != 0) {
      oldest.seen = now;
      accounts_.splice(accounts_.end(), accounts_, accounts_.begin());
      continue;
    }
    weight_ -= oldest.weight;
    by_tenant_.erase(oldest.tenant);
    accounts_.pop_front();
  }
  if (const auto found = by_tenant_.find(request.tenant); found != by_tenant_.end()) {
    accounts_.splice(accounts_.end(), accounts_, found->second);
  } else {
    accounts_.push_back({.tenant = request.tenant, .clock = clock_ - kRound});
    by_tenant_.emplace(accounts_.back().tenant, std::prev(accounts_.end()));
  }
  Account& account = accounts_.back();
  weight_ += request.weight - std::exchange(account.weight, request.weight);
  account.seen = now;
  account.open += tokens;
  open_ += tokens;
  return account;
}

void TenantOrder::close(Account& account, std::uint32_t tokens) {
  account.open -= tokens;
  open_ -= tokens;
}

double TenantOrder::on_clock(const Account& account, double work_s) const {
  return (usual_s_ > 0 ? work_s / usual_s_ : 1) * weight_ / static_cast<double>(accounts_.size()) / account.weight;
}

// A tenant cannot save up the time in which it had nothing waiting.
void TenantOrder::catch_up(Account& account) const {
  if (account.waiting < 1e-6) account.clock = std::max(account.clock, clock_ - kRound);
}

double TenantOrder::turn(Account& account) const {
  catch_up(account);
  return std::floor((account.clock + account.waiting) / kRound);
}

void TenantOrder::charge_prefill(Account& account, double work_s) {
  // The unit must hardly move while the tenants take turns, or it would be larger for one of them.
  served_ = std::min(served_ + 1, kServedRemembered);
  usual_s_ += (work_s - usual_s_) / served_;
  catch_up(account);
  clock_ = std::max(clock_, account.clock);
  account.clock += on_clock(account, work_s);
}

void TenantOrder::charge_decode(Account& account, double work_s) {
  usual_s_ += work_s / served_;
  account.clock += on_clock(account, work_s);
}

bool TenantOrder::is_light(const Account& account) const {
  return account.open < 2 * kSmallPart * open_ * account.weight / weight_;
}

bool TenantOrder::is_dominant(const Account& account) const {
  return accounts_.size() > 1 && open_ - account.open < kSmallPart * open_;
}

}  // namespace kvroute
