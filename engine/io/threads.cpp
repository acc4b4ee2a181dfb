#include "engine/io/threads.hpp"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace kvroute::io {
namespace {

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGHUP);
  return signals;
}

}  // namespace

LoopThreads::LoopThreads(std::size_t count) : loops_(count) {
  for (Loop& loop : loops_) pointers_.push_back(&loop);
}

void LoopThreads::start(const std::string& name) {
  for (Loop& loop : loops_) {
    threads_.emplace_back([&loop, name] {
      pthread_setname_np(pthread_self(), name.c_str());
      loop.run();
    });
  }
}

void LoopThreads::stop() {
  if (threads_.empty()) return;
  for (Loop& loop : loops_) loop.stop();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

WorkPool::WorkPool(std::size_t threads, Priority priority) {
  for (std::size_t i = 0; i < threads; ++i) threads_.emplace_back([this, priority] { serve(priority); });
}

WorkPool::~WorkPool() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void WorkPool::Job::await_suspend(std::coroutine_handle<> waiter) {
  waiter_ = waiter;
  const std::scoped_lock lock(pool_.mutex_);
  pool_.jobs_.push_back(this);
  pool_.wake_.notify_one();
}

void WorkPool::serve(Priority priority) {
  pthread_setname_np(pthread_self(), priority == Priority::normal ? "kvr-work" : "kvr-background");
  // On Linux both are the thread's own.
  if (const sched_param none{}; priority == Priority::idle) pthread_setschedparam(pthread_self(), SCHED_IDLE, &none);
  if (priority == Priority::background) setpriority(PRIO_PROCESS, 0, std::min(getpriority(PRIO_PROCESS, 0) + 10, 19));
  for (;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return closing_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    Job& job = *jobs_.front();
    jobs_.pop_front();
    lock.unlock();
    try {
      job.work_();
    } catch (...) {
      job.error_ = std::current_exception();
    }
    job.loop_.post([waiter = job.waiter_] { waiter.resume(); });
  }
}

Task<> BulkWork::run(const std::function<void()>& work, bool urgent) {
  using namespace std::chrono_literals;
  const Time start = now();
  const bool idly = !urgent && start >= starved_until_;
  co_await (idly ? idle_ : background_).run(loop_, work);
  if (idly && now() - start > 1s) starved_until_ = now() + 10min;
}

void give_way_on_wakeups() {
  // The kernel's sched_attr, which glibc lacks before 2.41. A thread with a shorter time slice may preempt.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t slice_ns, deadline, period;
  } attributes{sizeof attributes, SCHED_OTHER, 0, getpriority(PRIO_PROCESS, 0), 0, 20'000'000};
  if (sched_getscheduler(0) == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void take_over_signals() {
  const sigset_t signals = stop_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
}

bool wait_for_stop_signal(Duration timeout, const std::function<void()>& on_hangup) {
  const sigset_t signals = stop_signals();
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec wait{seconds.count(), (timeout - seconds).count()};
  const int signal = sigtimedwait(&signals, nullptr, &wait);
  if (signal != SIGHUP || !on_hangup) return signal > 0;
  on_hangup();
  return false;
}

void raise_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace kvroute::io
