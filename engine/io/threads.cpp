#include "engine/io/threads.hpp"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <boost/asio/post.hpp>
#include <csignal>

#include "engine/io/asio.hpp"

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

struct WorkPool::Queue {
  asio::io_context context;
  asio::executor_work_guard<Executor> open = asio::make_work_guard(context);
};

WorkPool::WorkPool(std::size_t threads, Priority priority) : queue_(std::make_unique<Queue>()) {
  const auto serve = [this, priority] {
    pthread_setname_np(pthread_self(), priority == Priority::normal ? "kvr-work" : "kvr-background");
    // On Linux both are the thread's own.
    if (const sched_param none{}; priority == Priority::idle) pthread_setschedparam(pthread_self(), SCHED_IDLE, &none);
    if (priority == Priority::background) setpriority(PRIO_PROCESS, 0, std::min(getpriority(PRIO_PROCESS, 0) + 10, 19));
    queue_->context.run();
  };
  while (threads_.size() < threads) threads_.emplace_back(serve);
}

WorkPool::~WorkPool() {
  queue_->open.reset();
  for (std::thread& thread : threads_) thread.join();
}

void WorkPool::Job::await_suspend(std::coroutine_handle<> waiter) {
  asio::post(pool_.queue_->context, [this, waiter] {
    try {
      work_();
    } catch (...) {
      error_ = std::current_exception();
    }
    loop_.post(waiter);
  });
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
  std::signal(SIGXFSZ, SIG_IGN);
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

std::size_t raise_file_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace kvroute::io
