#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "engine/io/frames.hpp"

namespace kvroute::io {

namespace detail {

template <class T>
struct Result {
  std::optional<T> value;
  void return_value(T result) { value.emplace(std::move(result)); }
  T take() { return std::move(*value); }
};

template <>
struct Result<void> {
  void return_void() {}
  void take() {}
};

}  // namespace detail

// A coroutine that starts when it is awaited and stays on its loop's thread.
//
// GCC 12 destroys a braced or lambda temporary twice if it stands inside a co_await expression: name it first.
template <class T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : detail::Result<T> {
    std::coroutine_handle<> waiter = std::noop_coroutine();
    std::exception_ptr error;
    bool is_started = false;

    struct ResumeWaiter : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) const noexcept {
        return self.promise().waiter;
      }
    };

    static void* operator new(std::size_t bytes) { return take_frame(bytes); }
    static void operator delete(void* frame, std::size_t bytes) { keep_frame(frame, bytes); }

    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_always initial_suspend() const noexcept { return {}; }
    ResumeWaiter final_suspend() const noexcept { return {}; }
    void unhandled_exception() { error = std::current_exception(); }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  // Runs the task up to its first wait, beside the caller, who must still await it. Returns whether it has ended.
  bool start() const {
    if (!handle_.promise().is_started) {
      handle_.promise().is_started = true;
      handle_.resume();
    }
    return handle_.done();
  }

  // Running the task here means that one that never suspends returns like a call, and the stack cannot grow.
  bool await_ready() const { return start(); }
  void await_suspend(std::coroutine_handle<> waiter) const noexcept { handle_.promise().waiter = waiter; }
  T await_resume() const {
    if (handle_.promise().error) std::rethrow_exception(handle_.promise().error);
    return handle_.promise().take();
  }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

}  // namespace kvroute::io
