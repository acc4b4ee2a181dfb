#pragma once

#include <mutex>

#include "engine/io/loop.hpp"
#include "engine/routing/router.hpp"

namespace kvroute {

// The routing core behind its one lock, on the real clock.
class SharedRouter {
 public:
  SharedRouter(const Catalog& catalog, RouterSettings settings) : router_(catalog, std::move(settings)) {}

  // Runs `work(router, now)` under the lock. Every request waits behind it: keep it short, and let no reference out.
  template <class Work>
  auto with(Work work) {
    const std::scoped_lock lock(mutex_);
    return work(router_, io::now());
  }

  // Runs `change(node)` under the lock, if the node is still there.
  template <class Node, class Change>
  void update(Handle<Node> handle, Change change) {
    const std::scoped_lock lock(mutex_);
    if (Node* node = router_.find(handle)) change(*node);
  }

 private:
  std::mutex mutex_;
  Router router_;
};

// A booking, given back exactly once, however the request ends.
class [[nodiscard]] Lease {
 public:
  Lease(SharedRouter& router, BookingId id) : router_(&router), id_(id) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { finish(Outcome::cancelled); }

  // Only the first call of each counts.
  void first_token();
  void finish(Outcome outcome);

 private:
  SharedRouter* router_;  // Null once finished.
  BookingId id_;
  bool started_ = false;
};

}  // namespace kvroute
