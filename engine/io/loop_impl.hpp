// Asio's side of a Loop, for this folder alone.
#pragma once

#include <utility>  // Boost 1.81's Asio needs it first.

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/intrusive/list.hpp>

#include "engine/io/loop.hpp"

namespace kvroute::io {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Timer =
    asio::basic_waitable_timer<std::chrono::steady_clock, asio::wait_traits<std::chrono::steady_clock>, Executor>;

// Something that a task may be waiting on when the loop stops.
class Interruptible
    : public boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  virtual ~Interruptible() = default;
  virtual void interrupt() = 0;
};

struct Loop::Impl {
  boost::intrusive::list<Interruptible, boost::intrusive::constant_time_size<false>> waitables;
  asio::io_context context{1};
  asio::executor_work_guard<Executor> keep_running = asio::make_work_guard(context);
  std::size_t tasks = 0;
  bool stopping = false;

  void finish_if_idle() {
    if (stopping && tasks == 0) keep_running.reset();
  }
};

// Awaits one Asio operation: `start` gets the completion handler.
template <class Start>
class Completion {
 public:
  explicit Completion(Start start) : start_(std::move(start)) {}

  bool await_ready() const noexcept { return false; }
  void await_suspend(std::coroutine_handle<> waiter) {
    start_([this, waiter](const ErrorCode& error) {
      error_ = error;
      waiter.resume();
    });
  }
  ErrorCode await_resume() const noexcept { return error_; }

 private:
  Start start_;
  ErrorCode error_;
};

}  // namespace kvroute::io
