#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "engine/io/loop.hpp"
#include "engine/routing/router.hpp"

namespace kvroute {

// The routing core behind its one lock, on the real clock, with a thread that wakes it when it asks and destroys the
// strategy instances that it has retired.
class Dispatcher {
 public:
  Dispatcher(const Catalog& catalog, const RouterSettings& settings);
  ~Dispatcher();

  // Runs `work(router, now)` under the lock. Every request waits behind it: keep it short, and let no reference out.
  template <class Work>
  auto with(Work work) {
    const std::scoped_lock lock(mutex_);
    const Settling settling{*this, io::now()};
    return work(router_, settling.now);
  }

  // Runs `change(node)` under the lock, if the node is still there.
  template <class Node, class Change>
  void update(Handle<Node> handle, Change change) {
    with([&](Router& router, Time) {
      if (Node* node = router.find(handle)) change(*node);
    });
  }

  // Registry::cache_key, for any thread.
  std::function<std::uint64_t(ModelRequest)> cache_keys() {
    return [this](ModelRequest model) {
      const std::scoped_lock lock(mutex_);
      return router_.registry().cache_key(model);
    };
  }

  // Routes a request, waiting in the queue if the strategy says so. Nothing if it was cancelled there.
  io::Task<std::optional<Routed>> route(const Request& request, io::Loop& loop, io::Cancel& cancel);

  // For how long with() has held the lock, since start-up. Read it from inside with().
  Duration time_held() const { return time_held_; }

 private:
  struct Settling {
    Dispatcher& owner;
    Time now;
    ~Settling();
  };

  void keep_time();

  std::mutex mutex_;
  Router router_;
  std::condition_variable alarm_;
  Time alarm_at_ = kNever;
  Duration time_held_{};
  bool closing_ = false;
  std::thread timer_;
};

// A booking, given back exactly once, however the request ends.
class [[nodiscard]] Reservation {
 public:
  Reservation(Dispatcher& router, BookingId id) : router_(&router), id_(id) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { finish(Outcome::cancelled); }

  // See Router::prompt_changed.
  void prompt_changed();
  // Only the first call of each counts.
  void first_token();
  void finish(Outcome outcome, const Usage& usage = {}, bool blamed = false);

 private:
  Dispatcher* router_;  // Null once finished.
  BookingId id_;
  bool started_ = false;
};

}  // namespace kvroute
