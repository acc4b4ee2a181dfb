#pragma once

#include <nlohmann/json.hpp>

#include "engine/config/live_config.hpp"
#include "engine/membership/membership.hpp"

namespace kvroute {

// What operators have asked for through the API, and what must therefore outlast a restart and reach the other routers:
// the workers that they have added, and those that they have drained. Thread: the control loop.
class Orders final : Membership::Observer {
 public:
  // The keys are workers/ID, whose value is the worker's entry, and drains/ID, whose value is true.
  struct Order {
    std::int64_t stamp = 0;            // Microseconds. Of two orders under one key, the later wins.
    Json value;                        // Null once it is withdrawn.
    std::optional<Time> absent_since;  // Of a drained worker.
    bool has_left = false;             // That worker was here, and has gone.
  };

  Orders(Membership& membership, const LiveConfig& config) : membership_(membership), config_(config) {
    membership.observe(*this);
  }
  static bool is_key(std::string_view key);

  // Returns the server's id. Throws InputError if the entry is wrong.
  std::variant<std::string, Rejection> add(const Json& entry);
  // Both are false if there is no such worker.
  bool remove(const std::string& id);
  bool set_draining(const std::string& id, bool draining);

  // An order from the state file or from another router, as to_json() writes it. Returns false if the one here is
  // later. One that cannot be carried out is logged, and kept. Throws a std::exception if it is malformed.
  bool take(const std::string& key, const Json& stored);
  static Json to_json(const Order& order) { return {{"stamp", order.stamp}, {"order", order.value}}; }
  const std::map<std::string, Order>& all() const { return orders_; }
  std::uint64_t revision() const { return revision_; }
  // Is called with the key of each order that is given here.
  std::function<void(const std::string& key)> on_change;

  // Forgets what was withdrawn a week ago, and the drains of workers that have been gone for as long.
  void sweep();
  static constexpr std::chrono::hours kKept{7 * 24};

 private:
  void arrived(const std::string& id) override;
  void left(const std::string& id) override;
  bool stands(const std::string& key) const { return orders_.contains(key) && !orders_.at(key).value.is_null(); }
  void give(const std::string& key, Json value);
  void carry_out(const std::string& key, Order& order);
  std::int64_t now_us() const { return static_cast<std::int64_t>(membership_.clock().unix_seconds() * 1e6); }

  Membership& membership_;
  const LiveConfig& config_;
  std::map<std::string, Order> orders_;
  std::uint64_t revision_ = 0;
};

}  // namespace kvroute
