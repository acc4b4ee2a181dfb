#include "engine/routing/fair_shares.hpp"

#include <cmath>

namespace kvroute {
namespace {

// A tenant counts for this long after its last request.
constexpr std::chrono::seconds kRemembered(30);
// The work that a tenant which has been quiet may ask for ahead of all lines.
constexpr double kCreditRequests = 4, kMostCreditS = 1;
// A worker has enough to do with two prompts ahead of it that take this long. Less keeps other tenants' waits short,
// and more makes fuller batches.
constexpr double kEnoughAloneS = 0.25, kEnoughSharedS = 0.05;
// Or if its oldest prompt is this late, which shows a limit that the cost model does not know.
constexpr double kOverdueS = 0.25;
// Nobody passes the lines while every worker is this far behind, so that thousands of tenants cannot swamp them.
constexpr double kSwampedS = 1;
// With this many lines, an overload is everyone's doing.
constexpr std::size_t kManyLines = 64;
// A flood offers this many times what the workers can do, for as long as it takes to build up so many prompts for each.
constexpr double kFloodFactor = 1.5, kFloodPrompts = 4;
constexpr double kShortestFloodS = 0.1;
// A flood may hold this share of the slots and of the KV memory, and delay other tenants by this share of their
// prefill.
constexpr double kFloodsRoom = 0.75, kFloodsDelay = 0.25;
constexpr double kUnnoticedS = 0.005;

double delay_s(const kvr_worker& worker) { return worker.backlog_s + worker.overdue_s; }

double flood_threshold_s(double usual_s, std::size_t workers) {
  return static_cast<double>(workers) * std::max(kFloodPrompts * usual_s, kShortestFloodS);
}

void follow(double& usual, double value) { usual += (usual == 0 ? 1 : 0.1) * (value - usual); }

}  // namespace

FairShares::Account& FairShares::account_of(const Request& request, Time now) {
  // Two for each that can be added keeps the list short, and no request pays for many.
  for (int i = 0; i < 2 && !accounts_.empty() && now - accounts_.front().seen > kRemembered; ++i) {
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
    accounts_.push_back({.tenant = request.tenant, .line = ++line_numbers_, .clock = -HUGE_VAL, .seen = now});
    by_tenant_.emplace(accounts_.back().tenant, std::prev(accounts_.end()));
  }
  Account& account = accounts_.back();
  const double change = request.weight - std::exchange(account.weight, request.weight);
  weight_ += change;
  if (account.open != 0) open_weight_ += change;
  if (account.in_line != 0) line_weight_ += change;
  return account;
}

FairShares::Stake FairShares::join(const Request& request, const Outlook& outlook, Time now) {
  Account& account = account_of(request, now);
  follow(account.usual_prefill_s, outlook.prefill_s);
  const double credit_s = std::min(kCreditRequests * (account.usual_prefill_s + account.usual_decode_s), kMostCreditS);
  if (account.in_line == 0) account.clock = std::max(account.clock, clock_ - credit_s / account.weight);
  const double done_s =
      kFloodFactor * static_cast<double>(outlook.pool_size) * to_seconds(now - std::exchange(account.seen, now));
  const double most_s = 4 * flood_threshold_s(account.usual_prefill_s + account.usual_decode_s, outlook.pool_size);
  account.excess_s =
      std::min(std::max(account.excess_s - done_s, 0.0) + outlook.prefill_s + account.usual_decode_s, most_s);

  Stake stake;
  stake.owner_ = shared_from_this();
  stake.account_ = &account;
  stake.priority_ = request.priority;
  ++open_;
  if (account.open++ == 0) open_weight_ += account.weight;
  return stake;
}

// Chance arrivals grow as the root of a fleet. No more is kept clear than the tenants without a line have a right to.
std::size_t FairShares::workers_to_keep_clear(const Account& account, const Outlook& outlook) const {
  if (account.excess_s <= flood_threshold_s(account.usual_prefill_s + account.usual_decode_s, outlook.pool_size))
    return 0;
  const double light_weight = weight_ - line_weight_ - (account.in_line == 0 ? account.weight : 0);
  const auto workers = static_cast<double>(std::max<std::size_t>(outlook.workers.size(), 2));
  return static_cast<std::size_t>(std::max(std::min(std::sqrt(workers / 2), workers * light_weight / weight_), 0.0) +
                                  1e-3);
}

// A prefill that has begun cannot be passed, so some workers are kept clear of long ones.
bool FairShares::leaves_headroom(const Account& account, const Outlook& outlook, Time now) const {
  const std::size_t wanted = workers_to_keep_clear(account, outlook);
  if (wanted == 0) return true;
  const double unnoticed_s = std::max(kFloodsDelay * light_prefill_s_, kUnnoticedS);
  double inflight = 1, slots = 0, tokens = outlook.tokens, cache_tokens = 0;
  double least_s = HUGE_VAL;
  std::size_t clear = 0;
  for (const kvr_worker* worker : outlook.workers) {
    inflight += worker->inflight;
    slots += worker->batch_limit != 0 ? worker->batch_limit : HUGE_VAL;
    tokens += static_cast<double>(worker->active_tokens + worker->foreign_tokens);
    cache_tokens += static_cast<double>(worker->cache_tokens);
    clear += delay_s(*worker) <= unnoticed_s ? 1 : 0;
    least_s = std::min(least_s, delay_s(*worker));
  }
  const bool has_one_running = account.open - account.in_line > (account.in_line == 0 ? 1 : 0);
  if (has_one_running && (inflight > kFloodsRoom * slots || tokens > kFloodsRoom * cache_tokens)) return false;
  if (deferred_ != 0) return false;
  // So that a flood is never starved. The pause lets another tenant's prompt end first.
  if (prefilling_ == 0 && now >= prefilling_until_ + from_seconds(std::min(light_prefill_s_, outlook.prefill_s)))
    return true;
  return clear > wanted || least_s + outlook.prefill_s <= unnoticed_s;
}

std::pair<double, std::uint64_t> FairShares::longest_line() const {
  std::pair<double, std::uint64_t> longest;
  for (const auto& [priority, clock, line, account] : order_)
    longest = std::max(longest, {account->in_line / account->weight, line});
  return longest;
}

FairShares::Stake& FairShares::Stake::operator=(Stake&& other) noexcept {
  leave();
  owner_ = std::move(other.owner_);
  std::tie(account_, priority_, stage_, has_stood_in_line_, prefill_s_, decode_s_, room_turn_) =
      std::tie(other.account_, other.priority_, other.stage_, other.has_stood_in_line_, other.prefill_s_,
               other.decode_s_, other.room_turn_);
  return *this;
}

void FairShares::Stake::leave() {
  if (!owner_) return;
  move_to(Stage::none);
  --owner_->open_;
  if (--account_->open == 0) owner_->open_weight_ -= account_->weight;
  owner_.reset();
}

std::uint64_t FairShares::Stake::line() const { return account_->line; }

void FairShares::Stake::count(std::int32_t change) {
  FairShares& shares = *owner_;
  Account& account = *account_;
  if (stage_ == Stage::deferred) shares.deferred_ += change;
  if (stage_ == Stage::prefilling) shares.prefilling_ += change;
  if (stage_ == Stage::in_room) account.in_room += change;
  if (stage_ != Stage::in_line) return;
  if (account.in_line != 0) {
    shares.order_.erase(account.turn());
    shares.line_weight_ -= account.weight;
  }
  shares.in_line_ += change;
  account.in_line += change;
  account.priorities[priority_] += change;
  if (account.priorities[priority_] == 0) account.priorities.erase(priority_);
  if (account.in_line != 0) {
    shares.order_.insert(account.turn());
    shares.line_weight_ += account.weight;
  }
}

void FairShares::Stake::move_to(Stage stage) {
  if (!owner_) return;
  count(-1);
  stage_ = stage;
  count(1);
  has_stood_in_line_ = has_stood_in_line_ || stage == Stage::in_line;
}

void FairShares::Stake::charge(double prefill_s, double decode_s) {
  Account& account = *account_;
  if (account.in_line != 0) owner_->order_.erase(account.turn());
  const double more_s =
      prefill_s - std::exchange(prefill_s_, prefill_s) + decode_s - std::exchange(decode_s_, decode_s);
  account.clock += more_s / account.weight;
  if (account.in_line != 0) owner_->order_.insert(account.turn());
}

bool FairShares::Stake::may_skip_line(const Outlook& outlook) const {
  if (account_->in_line != 0 || !owner_->has_lines()) return false;
  const auto& [priority, clock, line, first] = *owner_->order_.begin();
  return priority_ <= priority && account_->clock < clock &&
         std::ranges::any_of(outlook.workers, [](const kvr_worker* worker) { return delay_s(*worker) < kSwampedS; });
}

bool FairShares::Stake::may_leave_line(const Outlook& outlook, Time now) const {
  const FairShares& shares = *owner_;
  const double enough_s = shares.accounts_.size() > 1 ? kEnoughSharedS : kEnoughAloneS;
  const auto wants_more = [enough_s](const kvr_worker* worker) {
    if (worker->batch_limit != 0 && worker->inflight > worker->batch_limit) return false;
    return worker->waiting < 2 || (worker->backlog_s < enough_s && worker->overdue_s < kOverdueS);
  };
  return static_cast<std::size_t>(shares.deferred_) < 2 * outlook.pool_size &&
         std::ranges::any_of(outlook.workers, wants_more) && shares.leaves_headroom(*account_, outlook, now);
}

double FairShares::Stake::blame() const {
  if (!owner_ || owner_->order_.size() >= kManyLines) return 1;
  const FairShares& shares = *owner_;
  const double part = shares.has_lines() ? account_->in_line * shares.line_weight_ / shares.in_line_
                                         : account_->open * shares.open_weight_ / shares.open_;
  return std::min(part / account_->weight, 1.0);
}

void FairShares::Stake::let_in(double prefill_s) {
  FairShares& shares = *owner_;
  if (stage_ == Stage::in_line || !shares.has_lines()) {
    shares.clock_ = std::max(shares.clock_, account_->clock);
  } else {
    follow(shares.light_prefill_s_, prefill_s);
  }
  move_to(Stage::none);
  charge(prefill_s, account_->usual_decode_s);
}

double FairShares::Stake::room_turn(bool is_retry) const {
  if (!owner_) return 0;
  if (stage_ == Stage::in_room) return room_turn_;
  return is_retry || account_->in_room == 0 ? owner_->room_clock_ : std::max(owner_->room_clock_, account_->room_clock);
}

double FairShares::Stake::wait_for_room(bool is_retry, std::uint32_t tokens) {
  if (!owner_) return 0;
  account_->room_clock = room_turn(false) + tokens / account_->weight;
  room_turn_ = is_retry ? owner_->room_clock_ : account_->room_clock - tokens / account_->weight;
  move_to(Stage::in_room);
  return room_turn_;
}

void FairShares::Stake::placed(double prefill_s, bool streamed, Time now) {
  if (!owner_) return;
  if (stage_ == Stage::in_room) owner_->room_clock_ = std::max(owner_->room_clock_, room_turn_);
  charge(prefill_s, decode_s_);
  move_to(has_stood_in_line_ && streamed ? Stage::prefilling : Stage::running);
  if (has_stood_in_line_)
    owner_->prefilling_until_ = std::max(owner_->prefilling_until_, now + from_seconds(prefill_s));
}

void FairShares::Stake::finished(double decode_s) {
  if (!owner_) return;
  follow(account_->usual_decode_s, decode_s);
  charge(prefill_s_, decode_s);
}

}  // namespace kvroute
