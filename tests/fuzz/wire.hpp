// A socket on a running loop, whose other end the caller holds.
#pragma once

#include <sys/socket.h>

#include <future>

#include "base/descriptor.hpp"
#include "engine/http/reader.hpp"
#include "engine/io/threads.hpp"

namespace kvroute {

class Wire {
 public:
  explicit Wire(http::Reader::Kind kind = http::Reader::Kind::responses) : reader(socket, kind) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) throw std::runtime_error("no socket pair");
    other_end = Descriptor(ends[1]);
    thread_.start("wire");
    run(socket.adopt(ends[0]));
  }
  ~Wire() { stop(); }

  template <class T>
  std::future<T> start(io::Task<T> task) {
    const auto shared = std::make_shared<std::pair<io::Task<T>, std::promise<T>>>(std::move(task), std::promise<T>());
    std::future<T> result = shared->second.get_future();
    loop.post([this, shared] { loop.spawn(deliver(shared)); });
    return result;
  }
  template <class T>
  T run(io::Task<T> task) {
    return start(std::move(task)).get();
  }
  template <class Work>
  auto on_loop(Work work) {
    return run(call(std::move(work)));
  }
  bool fill(std::size_t max_bytes = http::kMaxBufferBytes) { return run(fill_reader(max_bytes)); }
  void stop() { thread_.stop(); }

  void send(std::string_view bytes) const { other_end.write_all(bytes); }
  void end_sending() const { shutdown(other_end.get(), SHUT_WR); }

 private:
  io::Task<bool> fill_reader(std::size_t max_bytes) { co_return co_await reader.fill(max_bytes); }
  template <class Shared>
  static io::Task<> deliver(Shared shared) {  // NOLINT(performance-unnecessary-value-param)
    auto result = co_await shared->first;
    shared->second.set_value(std::move(result));
  }
  template <class Work>
  static io::Task<std::invoke_result_t<Work>> call(Work work) {
    co_return work();
  }

  io::LoopThreads thread_{1};

 public:
  io::Loop& loop = *thread_.loops().front();
  io::Socket socket{loop};
  http::Reader reader;
  Descriptor other_end;
};

}  // namespace kvroute
