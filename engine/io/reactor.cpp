#include "engine/io/reactor.hpp"

#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <array>
#include <system_error>

namespace kvroute::io {
namespace {

int checked(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot start an event loop");
  return result;
}

int add_to(int epoll, int descriptor, std::uint32_t events, void* owner) {
  epoll_event event{events | EPOLLET, {owner}};
  return epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event);
}

}  // namespace

Watcher::Watcher(Reactor& reactor) : reactor_(reactor) { reactor.watchers_.push_back(*this); }

bool Watcher::watch(int descriptor) {
  descriptor_ = descriptor;
  return add_to(reactor_.epoll_.get(), descriptor, EPOLLIN | EPOLLOUT | EPOLLRDHUP, this) == 0;
}

void Watcher::close_descriptor() {
  if (descriptor_ < 0) return;
  // Closing alone would leave it in the set while a child process, on its way to exec, has a copy.
  epoll_ctl(reactor_.epoll_.get(), EPOLL_CTL_DEL, descriptor_, nullptr);
  ::close(std::exchange(descriptor_, -1));
}

void Watcher::set_alarm(Time when) {
  intrusive::set_base_hook<AutoUnlink>::unlink();
  alarm_ = when;
  if (when != kNever) reactor_.alarms_.insert(*this);
}

void Watcher::wake(Waiter& waiter) {
  if (waiter) reactor_.make_ready(std::exchange(waiter.task, nullptr));
}

void Watcher::wake_first(Waiter& waiter) {
  if (reactor_.first_) return wake(waiter);
  reactor_.first_ = std::exchange(waiter.task, nullptr);
}

Mailbox::Mailbox() : bell_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {}

// Each write is an edge, so the bell is never read.
void Mailbox::post(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  work_.push_back(std::move(work));
  if (work_.size() == 1) eventfd_write(bell_.get(), 1);
}

std::vector<std::function<void()>> Mailbox::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(work_, {});
}

Reactor::Reactor()
    : epoll_(checked(epoll_create1(EPOLL_CLOEXEC))), timer_(checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC))) {
  checked(add_to(epoll_.get(), mailbox->descriptor(), EPOLLIN, mailbox.get()));
  checked(add_to(epoll_.get(), timer_.get(), EPOLLIN, &timer_));
}

void Reactor::interrupt_all() {
  for (Watcher& watcher : watchers_) watcher.interrupt();
}

// It only ever moves earlier, and is set again once it has run out.
void Reactor::set_timer() {
  if (alarms_.empty() || alarms_.begin()->alarm() >= timer_at_) return;
  timer_at_ = alarms_.begin()->alarm();
  const std::int64_t at = std::max<std::int64_t>(timer_at_.time_since_epoch().count(), 1);
  const itimerspec setting{{}, {at / std::nano::den, at % std::nano::den}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Reactor::ring_alarms() {
  timer_at_ = kNever;
  for (const Time time = now(); !alarms_.empty() && alarms_.begin()->alarm() <= time;) {
    Watcher& due = *alarms_.begin();
    due.clear_alarm();
    due.ring();
  }
}

void Reactor::turn() {
  set_timer();
  std::array<epoll_event, 128> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), ready_.empty() && !first_ ? -1 : 0);
  bool has_mail = false, timer_ran_out = false;
  for (int i = 0; i < count; ++i) {
    void* owner = events[i].data.ptr;
    has_mail = has_mail || owner == mailbox.get();
    timer_ran_out = timer_ran_out || owner == &timer_;
    if (owner != mailbox.get() && owner != &timer_) static_cast<Watcher*>(owner)->take_events(events[i].events);
  }
  if (timer_ran_out) ring_alarms();
  if (has_mail) {
    for (const std::function<void()>& work : mailbox->take()) work();
  }
  if (first_) ready_.push_back(std::exchange(first_, nullptr));
  // The second pass is for those that have yielded before a write.
  for (int pass = 0; pass < 2; ++pass) {
    running_.swap(ready_);
    for (std::coroutine_handle<> task : running_) {
      for (; task; task = std::exchange(first_, nullptr)) task.resume();
    }
    running_.clear();
  }
}

}  // namespace kvroute::io
