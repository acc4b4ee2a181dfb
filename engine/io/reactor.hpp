// The inside of a Loop, for this folder alone: edge-triggered epoll, alarms, and the tasks that are ready to go on.
//
// It is not Asio's, because that tries a read before each wait, which was a third of a request's system calls.
#pragma once

#include <sys/epoll.h>

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <map>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "engine/io/loop.hpp"

namespace kvroute::io {

namespace intrusive = boost::intrusive;
using AutoUnlink = intrusive::link_mode<intrusive::auto_unlink>;

// Where one task waits, by co_await, until Watcher::wake.
struct Waiter {
  std::coroutine_handle<> task;

  explicit operator bool() const { return static_cast<bool>(task); }
  void await_suspend(std::coroutine_handle<> waiting) { task = waiting; }
  auto operator co_await() {
    struct Awaiter : std::suspend_always {
      Waiter* place;
      void await_suspend(std::coroutine_handle<> waiting) const { place->await_suspend(waiting); }
    };
    return Awaiter{{}, this};
  }
};

// Something that tasks wait on: a descriptor, an alarm, or both. The reactor's three calls only wake tasks and never
// run them, so no watcher is destroyed while its events are handed out.
class Watcher : public intrusive::list_base_hook<AutoUnlink>, public intrusive::set_base_hook<AutoUnlink> {
 public:
  explicit Watcher(Reactor& reactor);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  virtual ~Watcher() { close_descriptor(); }

  virtual void interrupt() = 0;  // The loop is stopping.
  virtual void ring() {}
  virtual void take_events(std::uint32_t /*events*/) {}

  // Owns the descriptor from now on, which must not block. False if the system has no room for it.
  bool watch(int descriptor);
  void close_descriptor();
  int descriptor() const { return descriptor_; }

  void set_alarm(Time when);
  void clear_alarm() { set_alarm(kNever); }
  Time alarm() const { return alarm_; }
  bool operator<(const Watcher& other) const { return alarm_ < other.alarm_; }

  void wake(Waiter& waiter);
  // For the task that is about to wait: it goes on ahead of the others.
  void wake_first(Waiter& waiter);

 private:
  Reactor& reactor_;
  int descriptor_ = -1;
  Time alarm_ = kNever;
};

// Work from other threads. They may keep it for longer than the loop lasts.
class Mailbox {
 public:
  Mailbox();
  void post(std::function<void()> work);
  std::vector<std::function<void()>> take();
  int descriptor() const { return bell_.get(); }

 private:
  Descriptor bell_;
  std::mutex mutex_;
  std::vector<std::function<void()>> work_;
};

struct PendingLookUp;

class Reactor {
 public:
  // Throws std::system_error.
  Reactor();
  ~Reactor() { mailbox->take(); }

  // Waits for events unless some task is ready, and runs what they wake.
  void turn();
  void make_ready(std::coroutine_handle<> task) { ready_.push_back(task); }
  void interrupt_all();

  const std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
  std::map<std::string, std::shared_ptr<PendingLookUp>> look_ups;  // By host.
  std::size_t tasks = 0;
  bool stopping = false;

 private:
  friend class Watcher;
  void set_timer();
  void ring_alarms();

  Descriptor epoll_, timer_;
  Time timer_at_ = kNever;
  intrusive::list<Watcher, intrusive::constant_time_size<false>> watchers_;
  intrusive::multiset<Watcher, intrusive::constant_time_size<false>> alarms_;
  std::vector<std::coroutine_handle<>> ready_, running_;
  std::coroutine_handle<> first_;
};

}  // namespace kvroute::io
