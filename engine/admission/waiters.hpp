#pragma once

#include <cmath>
#include <set>

#include "engine/admission/stake.hpp"
#include "engine/admission/tenant_limits.hpp"
#include "engine/routing/placements.hpp"

namespace kvroute {

// What a request waits for. Those with one key form a *line*: if its first cannot go, neither can the others.
struct WakeKey {
  enum class Kind : std::uint8_t {
    fleet,  // Any of some candidates, by their hash, as for the next.
    room,
    tenant,  // By its number.
    worker,  // By its slot. The strategy may yet choose another, so these are not bound to their line.
    model,
    filter,  // By the ticket, since a filter may go by anything.
  };
  Kind kind = Kind::fleet;
  std::uint64_t id = 0;

  auto operator<=>(const WakeKey&) const = default;
};

// The lowest goes first.
struct Rank {
  std::int32_t client_priority = 0;
  bool is_excess = false;  // See Overload.
  double turn = 0;         // Of its tenant.
  double priority = 0;     // The strategy's.
  std::uint64_t ticket = 0;

  auto operator<=>(const Rank&) const = default;
};

struct Waiter {
  const Request* request = nullptr;
  OnRouted on_routed;
  Placements::Arrival arrival;
  Permit permit;
  std::unique_ptr<Stake> stake;  // Once it has candidates.

  // Only Waiters::refile() changes these three.
  Rank rank;
  WakeKey waits_for;
  Time deadline;

  std::optional<WaitReason> reason;
  Waits waited;  // Up to `counted_until`.
  Time counted_until;
  std::shared_ptr<PoolStats> pool;  // Null while it has none.
  std::uint64_t evaluated_in = 0;   // A round.

  // One whose place was kept has had its turn.
  double turn() const { return stake && arrival.first_try == arrival.at ? stake->turn() : 0; }
};

// The one container of the requests that wait: by ticket, by rank, by what each waits for, and by deadline.
class Waiters {
 public:
  std::size_t size() const { return all_.size(); }
  std::size_t count(WakeKey::Kind kind) const { return by_rank_.at(static_cast<std::size_t>(kind)).size(); }
  std::map<std::uint64_t, Waiter>& all() { return all_; }
  const std::map<std::uint64_t, Waiter>& all() const { return all_; }

  // It is in no index until it is refiled.
  Waiter& add(Waiter waiter) { return all_.emplace(waiter.rank.ticket, std::move(waiter)).first->second; }
  void refile(Waiter& waiter, Rank rank, WakeKey waits_for, Time deadline);
  Waiter take(Waiter& waiter);

  // Each is null if there is none.
  Waiter* find(std::uint64_t ticket);
  Waiter* first_in(WakeKey line) const;
  // The first of the next line, in the order of their keys.
  Waiter* first_after(WakeKey line) const;

  const std::map<Rank, Waiter*>& by_rank(WakeKey::Kind kind) const {
    return by_rank_.at(static_cast<std::size_t>(kind));
  }
  const std::map<Rank, Waiter*>& of_commonest_kind() const;
  const std::map<std::pair<Time, std::uint64_t>, Waiter*>& by_deadline() const { return by_deadline_; }

 private:
  void unfile(const Waiter& waiter);

  std::map<std::uint64_t, Waiter> all_;
  std::array<std::map<Rank, Waiter*>, static_cast<std::size_t>(WakeKey::Kind::filter) + 1> by_rank_;
  std::map<std::pair<WakeKey, Rank>, Waiter*> by_line_;
  std::map<std::pair<Time, std::uint64_t>, Waiter*> by_deadline_;
};

}  // namespace kvroute
