#pragma once

#include <deque>
#include <list>

#include "engine/admission/router.hpp"

namespace kvroute {

// The plugin under test.
struct Subject {
  std::function<PluginFile()> open;
  StrategyChoice choice;
  std::function<void()> show_life;  // Called between requests, now and then.
};

// A fresh instance of a plugin in the real routing core, with made-up nodes and varied, seeded traffic. A
// stage runs before least_inflight.
class Drill {
 public:
  // Throws InputError if the plugin cannot be loaded, or refuses `config_json`.
  Drill(const Subject& subject, const std::string& config_json, std::size_t workers, std::size_t kdns);

  // Sends up to `count` requests, and ends as many. Stops early after `limit` of real time; returns how many it sent.
  std::size_t send(std::size_t count, Duration limit = std::chrono::seconds(2));
  // A node leaves, with whatever it has in flight, or one joins.
  void churn();
  // Ends every request.
  void finish();

  Router& router() { return router_; }
  bool is_of_stage() const { return !router_.first_pool().stages.empty(); }
  Plugin& plugin() const;
  // A hash of every answer so far.
  std::uint64_t answers() const { return answers_; }
  std::size_t rejected() const { return rejected_; }
  // Of each first offer to the plugin, in real seconds; kept only once time_decisions() has been called.
  std::vector<double>& decision_times() { return decision_times_; }
  void time_decisions() { timing_ = true; }

 private:
  std::uint64_t draw(std::uint64_t below) { return mix(7, draws_++) % below; }
  void add_worker();
  void add_kdn();
  Request next_request();
  void send_one();
  void take(const Request& request, const Routed& routed);
  void end_oldest();

  const Subject& subject_;
  std::list<Request> waiting_;
  Router router_;
  Time now_{std::chrono::hours(1)};
  std::uint64_t draws_ = 0, nodes_ = 0, answers_ = 0;
  std::size_t rejected_ = 0;
  std::deque<std::pair<BookingId, bool>> in_flight_;  // With whether it is streamed.
  bool timing_ = false;
  std::vector<double> decision_times_;
};

}  // namespace kvroute
