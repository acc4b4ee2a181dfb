// What the files of this folder share of Boost.Asio. No other folder includes it.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/intrusive/list.hpp>

#include "engine/io/loop.hpp"

namespace kvroute::io {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Timer = asio::steady_timer::rebind_executor<Executor>::other;
using TcpSocket = asio::ip::tcp::socket::rebind_executor<Executor>::other;

// The result of one Asio operation. Start the operation with handler(), and then co_await this.
struct Completion {
  struct Handler {
    Completion* done;
    void operator()(ErrorCode error, std::size_t bytes = 0) const {
      done->error = error;
      done->bytes = bytes;
      done->waiter.resume();
    }
  };
  struct Awaiter : std::suspend_always {
    Completion* done;
    void await_suspend(std::coroutine_handle<> waiter) const { done->waiter = waiter; }
  };
  Handler handler() { return {this}; }
  Awaiter operator co_await() { return {{}, this}; }

  ErrorCode error;
  std::size_t bytes = 0;
  std::coroutine_handle<> waiter;
};

// Something that tasks wait on, and that must let them go when its loop stops.
class Interruptible
    : public boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  explicit Interruptible(Loop& owner);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  virtual ~Interruptible() = default;
  virtual void interrupt() = 0;

  Loop& loop;
};

struct Loop::Impl {
  // Other threads only post to it, so its sockets need no locks.
  asio::io_context context{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE_IO};
  boost::intrusive::list<Interruptible, boost::intrusive::constant_time_size<false>> interruptibles;
  std::size_t tasks = 0;
  bool is_running = false;
  bool is_stopping = false;
};

inline bool is_out_of_room(ErrorCode error) {
  using enum boost::system::errc::errc_t;
  return error == too_many_files_open || error == too_many_files_open_in_system || error == no_buffer_space ||
         error == not_enough_memory;
}

}  // namespace kvroute::io
