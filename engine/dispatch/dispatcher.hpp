#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "engine/admission/router.hpp"
#include "engine/dispatch/reservation.hpp"
#include "engine/io/loop.hpp"

namespace kvroute {

// The routing core behind its one lock, on the real clock, with a thread that wakes it when it asks and destroys the
// strategy instances that it has retired. Thread: any.
class Dispatcher {
 public:
  Dispatcher(const Catalog& catalog, const RouterSettings& settings);
  ~Dispatcher();

  // Runs `work(router, now)` under the lock. Every request waits behind it: keep it short, and let no reference out.
  template <class Work>
  auto with(Work work) {
    const std::scoped_lock lock(mutex_);
    const AfterWork after{*this, io::now()};
    return work(router_, after.now);
  }

  // See Router::update.
  bool update(WorkerHandle handle, WorkerUpdate change) {
    return with([&](Router& router, Time now) { return router.update(handle, std::move(change), now); });
  }
  void update(KdnHandle handle, KdnUpdate change) {
    with([&](Router& router, Time now) { router.update(handle, std::move(change), now); });
  }
  void release(Permit& permit) {
    if (permit) with([&](Router&, Time) { permit = {}; });
  }
  bool still_holds(const KvGrant& grant) {
    return with([&](const Router& router, Time) { return grant.still_holds(router.registry()); });
  }

  // Registry::cache_key, for any thread.
  std::function<std::uint64_t(ModelRequest)> cache_keys() {
    return [this](ModelRequest model) {
      const std::scoped_lock lock(mutex_);
      return router_.registry().cache_key(model);
    };
  }

  // Plans a request and books every leg, after a wait in the queue if need be. The plan is empty if the
  // request was cancelled there.
  io::Task<std::variant<ReservedPlan, Refusal>> reserve(const Request& request, io::Loop& loop, io::Cancel& cancel);

  // For how long with() has held the lock, since start-up. Read it from inside with().
  Duration time_held() const { return time_held_; }

 private:
  struct AfterWork {
    Dispatcher& owner;
    Time now;
    ~AfterWork();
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

}  // namespace kvroute
