#pragma once

#include <list>
#include <unordered_map>

#include "engine/request/request.hpp"

namespace kvroute {

// Gives the waiting requests for one model their turns, by start-time fair queueing. Each tenant has a *clock*: the
// work that it has been given, over its weight. A request's turn is that clock plus its tenant's work that waits.
class TenantOrder {
 public:
  struct Account {
    std::string tenant;
    double weight = 0;
    double clock = 0, waiting = 0;
    double open = 0;  // The prompt tokens of its requests that wait or are in flight.
    Time seen;
  };

  // It stays valid until close().
  Account& open(const Request& request, std::uint32_t tokens, Time now);
  void close(Account& account, std::uint32_t tokens);

  // Seconds of predicted work on a tenant's clock, which counts in usual requests of a usual tenant. So the order does
  // not depend on the scale of the weights, or on how wrong the costs are.
  double on_clock(const Account& account, double work_s) const;
  // For a request that is about to wait. Turns are whole rounds, within which the strategy's priority counts.
  double turn(Account& account) const;
  void charge_prefill(Account& account, double work_s);
  void charge_decode(Account& account, double work_s);

  // Whether it has far less open than its weight allows it, or nearly all that is, while others are about.
  bool is_light(const Account& account) const;
  bool is_dominant(const Account& account) const;

 private:
  void catch_up(Account& account) const;

  std::list<Account> accounts_;  // Of the tenants that have lately had a request, the longest silent first.
  std::unordered_map<std::string_view, std::list<Account>::iterator> by_tenant_;
  double weight_ = 0;  // Of them all.
  double open_ = 0;
  double clock_ = 0;                 // Of the tenant that was last served.
  double usual_s_ = 0, served_ = 0;  // The mean work of so many requests.
};

}  // namespace kvroute
