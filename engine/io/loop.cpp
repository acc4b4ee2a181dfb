#include "engine/io/loop_impl.hpp"

#include <boost/asio/post.hpp>

#include "engine/base/log.hpp"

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

Detached run_to_end(Loop::Impl& loop, Task<> task) {
  ++loop.tasks;
  try {
    const Task<> owned = std::move(task);
    co_await owned;
  } catch (const std::exception& error) {
    log::at(log::Level::error, "internal error: {}", error.what());
  }
  --loop.tasks;
  loop.finish_if_idle();
}

}  // namespace

Loop::Loop() : impl_(std::make_unique<Impl>()) {
  // Asio opens its own descriptors on first use, by when there may be none left.
  const Timer first_use(impl_->context);
}
Loop::~Loop() = default;

void Loop::run() { impl_->context.run(); }
void Loop::post(std::function<void()> work) { asio::post(impl_->context, std::move(work)); }
void Loop::Yield::await_suspend(std::coroutine_handle<> waiter) const {
  asio::post(loop.impl_->context, [waiter] { waiter.resume(); });
}
void Loop::spawn(Task<> task) { run_to_end(*impl_, std::move(task)); }
bool Loop::stopping() const { return impl_->stopping; }

void Loop::stop() {
  post([this] {
    impl_->stopping = true;
    for (Interruptible& waitable : impl_->waitables) waitable.interrupt();
    impl_->finish_if_idle();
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
  const auto visit = [](const Task<>& work, Loop& home, std::function<void(ErrorCode)> done) -> Task<> {
    co_await work;
    home.post([done] { done({}); });
  };
  Completion back([&](const auto& done) { there.post([&, done] { there.spawn(visit(task, here, done)); }); });
  co_await back;
}

struct Signal::Impl final : Interruptible {
  explicit Impl(Loop& owner) : loop(owner), timer(owner.impl().context) { owner.impl().waitables.push_back(*this); }
  void interrupt() override { timer.cancel(); }

  Loop& loop;
  Timer timer;
  bool notified = false;
};

Signal::Signal(Loop& loop) : impl_(std::make_unique<Impl>(loop)) {}
Signal::~Signal() = default;

void Signal::notify() {
  impl_->notified = true;
  impl_->timer.cancel();
}

Task<bool> Signal::wait(Time deadline) {
  if (!impl_->notified && !impl_->loop.stopping()) {
    impl_->timer.expires_at(deadline);
    Completion expiry([this](auto handler) { impl_->timer.async_wait(std::move(handler)); });
    co_await expiry;
  }
  co_return std::exchange(impl_->notified, false) && !impl_->loop.stopping();
}

}  // namespace kvroute::io
