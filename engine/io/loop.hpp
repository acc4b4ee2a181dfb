#pragma once

#include <memory>

#include "base/time.hpp"
#include "engine/io/cancel.hpp"
#include "engine/io/task.hpp"

namespace kvroute::io {

inline Time now() { return std::chrono::steady_clock::now(); }
// The wall clock, for people and for other programs.
inline double unix_seconds() { return to_seconds(std::chrono::system_clock::now().time_since_epoch()); }

// One thread's event loop. Thread: its own, but for post() and stop(), which any thread may call.
class Loop {
 public:
  struct Impl;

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
  // For assertions: whether this thread runs the loop, or no thread does.
  bool is_current() const;

  // Lets the tasks that are ready go first.
  struct Yield : std::suspend_always {
    Loop& loop;
    void await_suspend(std::coroutine_handle<> waiter) const;
  };
  Yield yield() { return {{}, *this}; }
  // False if the loop is stopping.
  Task<bool> sleep_until(Time when);
  // Tests `condition` every 2 ms, so it is for start-up and reloads.
  Task<> wait_for(const std::function<bool()>& condition, Time deadline);

  Impl& impl() { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

// Runs `task`, which must not throw, on the loop `there`, while the caller waits on its own loop `here`. The caller's
// loop must be the first to stop.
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

}  // namespace kvroute::io
