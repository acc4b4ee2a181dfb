#pragma once

#include <deque>
#include <string>
#include <thread>
#include <vector>

#include "engine/io/loop.hpp"

namespace kvroute::io {

// Loops, each with a thread of its own from start() to stop().
class LoopThreads {
 public:
  explicit LoopThreads(std::size_t count);
  ~LoopThreads() { stop(); }

  void start(const std::string& name);
  // Returns when every task has unwound.
  void stop();
  const std::vector<Loop*>& loops() const { return pointers_; }

 private:
  std::deque<Loop> loops_;
  std::vector<Loop*> pointers_;
  std::vector<std::thread> threads_;
};

// Threads for work that would hold up a loop. Each job has a task waiting for it, which bounds the queue. The pool
// must be destroyed after its loops have stopped, and before they are destroyed.
class WorkPool {
 public:
  enum class Priority {
    normal,
    background,  // Gets a tenth of a busy core, so a thread that wakes may wait a time slice for it.
    idle,        // Gives way at once, and gets next to nothing of a busy core.
  };

  class [[nodiscard]] Job {
   public:
    Job(WorkPool& pool, Loop& loop, const std::function<void()>& work, bool in_place)
        : pool_(pool), loop_(loop), work_(work), in_place_(in_place) {}
    bool await_ready() const {
      if (in_place_) work_();
      return in_place_;
    }
    void await_suspend(std::coroutine_handle<> waiter);
    void await_resume() const {
      if (error_) std::rethrow_exception(error_);
    }

   private:
    WorkPool& pool_;
    Loop& loop_;
    const std::function<void()>& work_;
    bool in_place_;
    std::exception_ptr error_;
  };

  WorkPool(std::size_t threads, Priority priority);
  ~WorkPool();

  // Runs `work` on the pool, and goes on in `loop`, with its exception if it threw.
  Job run(Loop& loop, const std::function<void()>& work) { return {*this, loop, work, false}; }
  // The same, but work on up to 1 MiB is done in place: it takes under a millisecond, which other tasks can bear.
  Job run_if_large(std::size_t bytes, Loop& loop, const std::function<void()>& work) {
    return {*this, loop, work, bytes <= 1 << 20};
  }

 private:
  struct Queue;
  std::unique_ptr<Queue> queue_;
  std::vector<std::thread> threads_;
};

// Runs bulk work so that requests do not feel it, and yet so that it ends on a busy machine. For one loop.
class BulkWork {
 public:
  explicit BulkWork(Loop& loop) : loop_(loop) {}

  // At idle priority, unless it is `urgent` or such work has lately been starved.
  Task<> run(const std::function<void()>& work, bool urgent);

 private:
  Loop& loop_;
  WorkPool idle_{2, WorkPool::Priority::idle};
  WorkPool background_{2, WorkPool::Priority::background};
  Time starved_until_;
};

// Lets other threads interrupt this one as soon as they wake, and leaves its share of the processor as it is. Linux
// heeds it from 6.12.
void give_way_on_wakeups();

// Keeps SIGINT, SIGTERM and SIGHUP for wait_for_stop_signal, and ignores SIGPIPE. Call it before any thread starts.
void take_over_signals();
// False if `timeout` ran out first, or SIGHUP came and went to `on_hangup`. Without that, SIGHUP stops too.
bool wait_for_stop_signal(Duration timeout = std::chrono::hours(24), const std::function<void()>& on_hangup = nullptr);
// Raises the limit on open files as far as this user may, and returns it.
std::size_t raise_file_limit();

}  // namespace kvroute::io
