#pragma once

#include <deque>

#include "engine/admission/router.hpp"

namespace kvroute::bench {

// Routers over one fleet, and the digests on their way between them.
class Replicas {
 public:
  // An `interval` of zero shares nothing.
  Replicas(const Catalog& catalog, RouterSettings settings, std::size_t count, Duration interval);

  std::deque<Router>& all() { return routers_; }
  // Delivers what is due, and offers held requests again.
  void process_queue(Time now);
  Time next_wake() const;

 private:
  std::deque<Router> routers_;
  Duration interval_;
  std::vector<Time> digest_at_;  // When each router's news reach the others.
};

}  // namespace kvroute::bench
