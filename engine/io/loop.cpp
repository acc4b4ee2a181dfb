#include "base/log.hpp"
#include "engine/io/reactor.hpp"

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

Detached run_to_end(Reactor& reactor, Task<> task) {
  ++reactor.tasks;
  try {
    const Task<> owned = std::move(task);
    co_await owned;
  } catch (const std::exception& error) {
    log::at(log::Level::error, "internal error: {}", error.what());
  }
  --reactor.tasks;
}

Task<> visit(const Task<>& task, Loop& home, Waiter& caller) {
  co_await task;
  home.post([&caller] { caller.task.resume(); });
}

}  // namespace

Loop::Loop() : reactor_(std::make_unique<Reactor>()) {}
Loop::~Loop() = default;

void Loop::run() {
  while (!reactor_->stopping || reactor_->tasks != 0) reactor_->turn();
}

void Loop::post(std::function<void()> work) { reactor_->mailbox->post(std::move(work)); }
void Loop::Yield::await_suspend(std::coroutine_handle<> waiter) const { loop.reactor_->make_ready(waiter); }
void Loop::spawn(Task<> task) { run_to_end(*reactor_, std::move(task)); }
bool Loop::stopping() const { return reactor_->stopping; }

void Loop::stop() {
  post([this] {
    reactor_->stopping = true;
    reactor_->interrupt_all();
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
  Waiter back;
  there.post([&] { there.spawn(visit(task, here, back)); });
  co_await back;
}

struct Signal::Impl final : Watcher {
  explicit Impl(Loop& owner) : Watcher(owner.reactor()), loop(owner) {}
  void interrupt() override { wake(waiter); }
  void ring() override { wake(waiter); }

  Loop& loop;
  Waiter waiter;
  bool notified = false;
};

Signal::Signal(Loop& loop) : impl_(std::make_unique<Impl>(loop)) {}
Signal::~Signal() = default;

void Signal::notify() {
  impl_->notified = true;
  impl_->wake(impl_->waiter);
}

Task<bool> Signal::wait(Time deadline) {
  if (!impl_->notified && !impl_->loop.stopping()) {
    impl_->set_alarm(deadline);
    co_await impl_->waiter;
    impl_->clear_alarm();
  }
  co_return std::exchange(impl_->notified, false) && !impl_->loop.stopping();
}

}  // namespace kvroute::io
