#include <fmt/format.h>

#include <algorithm>
#include <list>

#include "base/hash.hpp"
#include "body.hpp"
#include "engine/http/client.hpp"
#include "engine/io/threads.hpp"
#include "load.hpp"

namespace kvroute::bench {
namespace {

using namespace std::chrono_literals;

double microseconds_at(std::vector<Duration>& times, double share) {
  std::ranges::sort(times);
  return times.empty() ? 0 : 1e6 * to_seconds(times[static_cast<std::size_t>(share * (std::ssize(times) - 1))]);
}

class Driver {
 public:
  explicit Driver(const Load& load) : load_(load) {
    if (load.chunks == 0) return;
    http::add_header(headers_, "x-chunks", std::to_string(load.chunks));
    http::add_header(headers_, "x-gap-us", std::to_string(load.gap_us));
  }

  bool run() {
    for (std::size_t i = 0; i < load_.connections; ++i) loop_.spawn(connection(i));
    loop_.run();
    return failed_ == 0;
  }

 private:
  io::Task<> connection(std::size_t number) {
    Body body(load_);
    // Real streams do not tick in step.
    co_await loop_.sleep_until(io::now() + 1us * (load_.hold ? 0 : load_.gap_us * number / load_.connections));
    while (sent_ < load_.requests) {
      ++sent_;
      const bool worked = co_await ask(body.fresh());
      failed_ += worked ? 0 : 1;
      if (load_.pace_us != 0) co_await loop_.sleep_until(io::now() + 1us * load_.pace_us);
    }
    if (++ended_ == load_.connections) end();
  }

  io::Task<bool> ask(std::string_view body) {
    const Time start = io::now();
    std::string headers = headers_;
    if (load_.keys != 0) http::add_bearer(headers, "key-" + std::to_string(mix(0, sent_) % load_.keys));
    const http::Call call{
        .url = &load_.url, .target = path_of(load_), .headers = headers, .body = body, .deadline = start + 2min};
    http::Client::Reply reply = co_await client_.send(call);
    if (reply.fault() != io::Fault::none || reply.head().status != 200) co_return false;
    std::string piece;
    for (std::optional<Time> last; !reply.done(); piece.clear()) {
      const io::Fault fault = co_await reply.read_some(piece);
      if (fault != io::Fault::none) co_return false;
      if (load_.hold) {
        held_.push_back(std::move(reply));
        break;
      }
      if (last && load_.chunks != 0) gaps_.push_back(io::now() - *last);
      last = io::now();
    }
    latencies_.push_back(io::now() - start);
    co_return true;
  }

  void end() {
    fmt::print(R"({{"failed":{},"p50_us":{},"p99_us":{},"longest_gap_us":{}}})"
               "\n",
               failed_, microseconds_at(latencies_, 0.5), microseconds_at(latencies_, 0.99), microseconds_at(gaps_, 1));
    std::fflush(stdout);
    if (load_.hold) io::wait_for_stop_signal();
    held_.clear();
    loop_.stop();
  }

  const Load& load_;
  io::Loop loop_;
  http::Client client_{loop_, 10s};
  std::string headers_{http::kJsonContentType};
  std::list<http::Client::Reply> held_;
  std::vector<Duration> latencies_, gaps_;
  std::size_t sent_ = 0, failed_ = 0, ended_ = 0;
};

}  // namespace

bool drive(const Load& load) { return Driver(load).run(); }

}  // namespace kvroute::bench
