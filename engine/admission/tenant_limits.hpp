#pragma once

#include <memory>

#include "engine/request/settings.hpp"

namespace kvroute {

class Permit;

// Counts each tenant's requests against its max_inflight and max_queued. A tenant with no request takes no room.
class TenantCounts {
 public:
  Permit permit(const std::string& tenant, const TenantLimits& limits);
  // The numbers of the tenants that have requests waiting and have had one end since the last call.
  std::vector<std::uint64_t> take_freed() { return std::exchange(freed_, {}); }
  bool has_freed() const { return !freed_.empty(); }
  std::uint32_t inflight(const std::string& tenant) const {
    const auto found = accounts_.find(tenant);
    return found == accounts_.end() ? 0 : found->second.inflight;
  }
  std::size_t size() const { return accounts_.size(); }

 private:
  friend class Permit;
  struct Account {
    TenantCounts* owner;
    std::string tenant;
    std::uint64_t number;
    std::uint32_t permits = 0, inflight = 0, queued = 0;
    Time admitted_at = kNever;  // The latest of its requests.
    Duration usual_gap{};       // Between two admissions, while it is at its limit.
  };

  std::unordered_map<std::string, Account> accounts_;
  std::uint64_t numbers_ = 0;
  std::vector<std::uint64_t> freed_;
};

// One request's place in those counts, for as long as it lives. An empty one is under no limit.
class Permit {
 public:
  Permit() = default;
  Permit(Permit&& other) noexcept { *this = std::move(other); }
  Permit& operator=(Permit&& other) noexcept;
  ~Permit() { leave(); }

  explicit operator bool() const { return account_ != nullptr; }
  bool may_be_admitted(const TenantLimits& limits) const;
  bool may_queue(const TenantLimits& limits) const;
  void admit(Time now);
  // A retry stays in flight meanwhile.
  void queue();
  // Until the tenant has a place for one more. One that has had none for some time is taken to need as long again.
  Duration time_to_place(Time now) const;
  std::uint64_t tenant_number() const { return account_->number; }

 private:
  friend class TenantCounts;
  enum class State : std::uint8_t { fresh, queued, inflight };

  void leave();

  TenantCounts::Account* account_ = nullptr;
  State state_ = State::fresh;
};

}  // namespace kvroute
