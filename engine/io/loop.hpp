#pragma once

#include <functional>
#include <memory>

#include "base/time.hpp"
#include "engine/io/task.hpp"

namespace kvroute::io {

inline Time now() { return std::chrono::steady_clock::now(); }

// The wall clock, for people and for other programs.
inline double unix_seconds() { return to_seconds(std::chrono::system_clock::now().time_since_epoch()); }

class Reactor;

// One thread's event loop. Only post() and stop() may be called from another thread.
class Loop {
 public:
  Loop();
  ~Loop();

  // Returns after stop(), once every task has ended.
  void run();
  // Makes every wait on this loop, now and later, end in failure, so that its tasks unwind.
  void stop();
  void post(std::function<void()> work);

  // Runs `task` up to its first wait, and owns it from then on. An exception that leaves it is logged.
  void spawn(Task<> task);
  bool stopping() const;
  // Lets the tasks that are ready go first. Before a write, this makes a busy loop do its parsing and routing in one
  // stretch and its system calls in another, which keeps the processor's caches warm and wakes the peers less often.
  struct Yield : std::suspend_always {
    Loop& loop;
    void await_suspend(std::coroutine_handle<> waiter) const;
  };
  Yield yield() { return {{}, *this}; }
  // False if the loop is stopping.
  Task<bool> sleep_until(Time when);
  // Looks every 2 ms, so it is for start-up and reloads.
  Task<> wait_for(const std::function<bool()>& condition, Time deadline);

  Reactor& reactor() { return *reactor_; }

 private:
  std::unique_ptr<Reactor> reactor_;
};

// Runs `task`, which must not throw, on the loop `there`, while the caller waits on its own loop `here`. That one must
// be the first to stop.
Task<> run_on(Loop& there, Loop& here, Task<> task);

// Wakes one waiting task of the same loop. A notice that comes before the wait is kept.
class Signal {
 public:
  explicit Signal(Loop& loop);
  ~Signal();

  void notify();
  // Takes the notice. False if `deadline` came first, or the loop is stopping.
  Task<bool> wait(Time deadline = kNever);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Tells whatever a request is waiting for that nobody wants the answer any more.
class Cancel {
 public:
  // Calls `hook` if the request is cancelled during the scope's life, or was before. Scopes do not overlap.
  class [[nodiscard]] Scope {
   public:
    Scope(Cancel* cancel, std::function<void()> hook) : cancel_(cancel) {
      if (cancel_ == nullptr) return;
      cancel_->hook_ = std::move(hook);
      if (cancel_->requested_) cancel_->hook_();
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (cancel_ != nullptr) cancel_->hook_ = nullptr;
    }

   private:
    Cancel* cancel_;
  };

  void request() {
    requested_ = true;
    if (hook_) hook_();
  }
  bool requested() const { return requested_; }

 private:
  bool requested_ = false;
  std::function<void()> hook_;
};

}  // namespace kvroute::io
