#include "engine/admission/tenant_lines.hpp"

namespace kvroute {
namespace {

// In a tenant's line short prompts go first, and so do conversations that are still cached. A second of waiting counts
// as this much less work.
constexpr double kAgeing = 0.05;
// A backlog shrinks with no event to say so.
constexpr double kSoonestLookS = 0.005, kLatestLookS = 0.05;

}  // namespace

FairShares::Outlook TenantLines::outlook() {
  Context& context = selector_.context();
  return {{context.candidates().workers, context.workers().size()},
          selector_.pool_size(),
          context.least_prefill_s(),
          context.prompt().chain().tokens};
}

void TenantLines::join(const Entry& entry, const Pool& pool, Time now) {
  auto& by_model = shares_[pool.members];
  const std::string_view model = selector_.context().model().canonical;
  auto found = by_model.find(model);
  if (found == by_model.end()) {
    // A worker whose models are unknown takes any name that a client sends.
    if (by_model.size() > 2 * swept_at_ + 1024) {
      std::erase_if(by_model, [](const auto& each) { return each.second.use_count() == 1; });
      swept_at_ = by_model.size();
    }
    found = by_model.emplace(model, std::make_shared<FairShares>(lines_)).first;
  }
  entry.stake = found->second->join(*entry.request, outlook(), now);
}

bool TenantLines::let_in(const Entry& entry, bool may_wait, Time now) {
  const FairShares::Outlook seen = outlook();
  FairShares::Stake& stake = entry.stake;
  if (may_wait && !(stake.shares()->has_lines() ? stake.may_skip_line(seen) : stake.may_leave_line(seen, now)))
    return false;
  stake.let_in(seen.prefill_s);
  return true;
}

void TenantLines::line_up(Entry& entry, Time now) {
  const double prefill_s = selector_.context().least_prefill_s();
  entry.place.queued(prefill_s);
  entry.priority = prefill_s + kAgeing * to_seconds(now.time_since_epoch());
  entry.awaited = entry.stake.line();
  if (std::ranges::count(with_lines_, entry.stake.shares()) == 0) with_lines_.push_back(entry.stake.shares());
  entry.stake.stand_in_line();
}

std::optional<Time> TenantLines::blocked_until(const Entry& first, Time now) {
  if (std::holds_alternative<Refusal>(selector_.load(*first.request, {}, {}, now))) {
    first.stake.let_in(0);  // To be refused.
    return std::nullopt;
  }
  const FairShares::Outlook seen = outlook();
  if (first.stake.may_leave_line(seen, now)) {
    first.stake.let_in(seen.prefill_s);
    return std::nullopt;
  }
  double soonest_s = kLatestLookS;
  for (const kvr_worker* worker : seen.workers) {
    if (worker->waiting != 0) soonest_s = std::min(soonest_s, worker->backlog_s / 2);
  }
  return now + from_seconds(std::max(soonest_s, kSoonestLookS));
}

std::optional<TenantLines::Entry> TenantLines::take_excess(const FairShares* among) {
  std::pair<double, std::uint64_t> longest;
  for (const std::shared_ptr<FairShares>& shares : with_lines_) {
    if (shares->has_lines() && (among == nullptr || shares.get() == among))
      longest = std::max(longest, shares->longest_line());
  }
  const Entry* last = queue_.last_waiting_for(longest.second);
  return last == nullptr ? std::nullopt : queue_.take(last->ticket);
}

Time TenantLines::release(const std::function<void(Entry&)>& admit, std::size_t limit, Time now) {
  Time again = kNever;
  for (const std::shared_ptr<FairShares>& shares : with_lines_) {
    for (std::size_t released = 0; shares->has_lines(); ++released) {
      const Entry& first = *queue_.first_waiting_for(shares->next_line());
      if (const std::optional<Time> until = released == limit ? now : blocked_until(first, now)) {
        again = std::min(again, *until);
        break;
      }
      Entry entry = *queue_.take(first.ticket);
      entry.in_line = now - std::exchange(entry.since, now);
      entry.turn = 1;  // Behind those that have passed the lines.
      admit(entry);
    }
  }
  std::erase_if(with_lines_, [](const auto& shares) { return !shares->has_lines(); });
  return again;
}

}  // namespace kvroute
