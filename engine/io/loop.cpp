#include <boost/asio/post.hpp>
#include <cassert>

#include "base/log.hpp"
#include "engine/io/asio.hpp"

namespace kvroute::io {
namespace {

struct Detached {
  struct promise_type {
    static Detached get_return_object() { return {}; }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() {}
    static void unhandled_exception() { std::terminate(); }
  };
};

void end_if_done(Loop::Impl& loop) {
  if (loop.is_stopping && loop.tasks == 0) loop.context.stop();
}

Detached run_to_end(Loop::Impl& loop, Task<> task) {
  ++loop.tasks;
  try {
    const Task<> owned = std::move(task);
    co_await owned;
  } catch (const std::exception& error) {
    log::at(log::Level::error, "internal error: {}", error.what());
  }
  --loop.tasks;
  end_if_done(loop);
}

Task<> visit(const Task<>& task, Loop& home, Completion& caller) {
  co_await task;
  home.post([&caller] { caller.waiter.resume(); });
}

}  // namespace

Interruptible::Interruptible(Loop& owner) : loop(owner) { owner.impl().interruptibles.push_back(*this); }

Loop::Loop() : impl_(std::make_unique<Impl>()) {}
Loop::~Loop() = default;

void Loop::run() {
  const auto work = asio::make_work_guard(impl_->context);
  impl_->is_running = true;
  impl_->context.run();
  impl_->is_running = false;
}

void Loop::post(std::function<void()> work) { asio::post(impl_->context, std::move(work)); }
void Loop::Yield::await_suspend(std::coroutine_handle<> waiter) const { asio::post(loop.impl_->context, waiter); }
bool Loop::stopping() const { return impl_->is_stopping; }
bool Loop::is_current() const { return impl_->context.get_executor().running_in_this_thread() || !impl_->is_running; }

void Loop::spawn(Task<> task) {
  assert(is_current());
  run_to_end(*impl_, std::move(task));
}

void Loop::stop() {
  post([this] {
    impl_->is_stopping = true;
    for (Interruptible& each : impl_->interruptibles) each.interrupt();
    end_if_done(*impl_);
  });
}

Task<bool> Loop::sleep_until(Time when) {
  Signal never(*this);
  co_await never.wait(when);
  co_return !stopping();
}

Task<> Loop::wait_for(const std::function<bool()>& condition, Time deadline) {
  while (!stopping() && !condition() && now() < deadline) co_await sleep_until(now() + std::chrono::milliseconds(2));
}

Task<> run_on(Loop& there, Loop& here, Task<> task) {
  Completion back;
  there.post([&] { there.spawn(visit(task, here, back)); });
  co_await back;
}

struct Signal::Impl final : Interruptible {
  using Interruptible::Interruptible;
  void interrupt() override { timer.cancel(); }

  Timer timer{loop.impl().context};
  bool notified = false;
};

Signal::Signal(Loop& loop) : impl_(std::make_unique<Impl>(loop)) {}
Signal::~Signal() = default;

void Signal::notify() {
  assert(impl_->loop.is_current());
  impl_->notified = true;
  impl_->timer.cancel();
}

Task<bool> Signal::wait(Time deadline) {
  if (!impl_->notified && !impl_->loop.stopping()) {
    Completion done;
    impl_->timer.expires_at(deadline);
    impl_->timer.async_wait(done.handler());
    co_await done;
  }
  co_return std::exchange(impl_->notified, false) && !impl_->loop.stopping();
}

}  // namespace kvroute::io
