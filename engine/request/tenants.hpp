#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>
#include "base/time.hpp"

namespace kvroute {

// 0 is no limit.
struct TenantLimits {
  std::uint32_t max_inflight = 0;
  std::uint32_t max_queued = 0;
};

struct TenantSettings {
  TenantLimits named{.max_queued = 1024};
  TenantLimits anonymous;  // All requests that name no tenant, together.
  std::unordered_map<std::string, TenantLimits> by_name;

  const TenantLimits& of(const std::string& tenant) const;
};

// Counts each tenant's requests against its limits. A tenant with none takes no room.
class Tenants {
  struct Account {
    std::uint64_t number;
    TenantLimits limits;
    std::uint32_t permits = 0, admitted = 0, queued = 0;
    Time admitted_at = kNever;  // The latest of its requests.
    Duration usual_gap{};       // Between two admissions, while it is at its limit.
  };
  using Entry = std::pair<const std::string, Account>;

 public:
  // One request's place in the counts, for as long as it lives. It is admitted once the strategy has been asked.
  class Permit {
   public:
    Permit() = default;
    Permit(Permit&& other) noexcept { swap(other); }
    Permit& operator=(Permit other) noexcept {
      swap(other);
      return *this;
    }
    ~Permit();

    // False if no limit applies.
    bool is_counted() const { return entry_ != nullptr; }
    bool may_be_admitted() const;
    bool may_queue() const;
    void admit(Time now);
    // Until the tenant has a place for one more. One that has had none for some time is taken to need as long again.
    Duration time_to_place(Time now) const;
    // Lets another of the tenant's requests have its place.
    void step_back();
    void set_queued(bool queued);
    // The same for all of a tenant's permits.
    std::uint64_t tenant_number() const { return entry_->second.number; }

   private:
    friend class Tenants;
    void swap(Permit& other) noexcept;

    Tenants* owner_ = nullptr;
    Entry* entry_ = nullptr;  // Null if no limit applies.
    bool admitted_ = false;
    bool queued_ = false;
  };

  Permit permit(const std::string& tenant, const TenantSettings& settings);
  // The numbers of the tenants that have requests queued and have had one end since the last call.
  std::vector<std::uint64_t> take_freed() { return std::exchange(freed_, {}); }
  bool has_freed() const { return !freed_.empty(); }
  std::size_t size() const { return accounts_.size(); }

 private:
  std::unordered_map<std::string, Account> accounts_;
  std::uint64_t numbers_ = 0;
  std::vector<std::uint64_t> freed_;
};

}  // namespace kvroute
