#include "bench/live/replay.hpp"

#include <deque>

#include "bench/live/caller.hpp"
#include "bench/workload/users.hpp"
#include "engine/io/threads.hpp"

namespace kvroute::bench {
namespace {

// More than this at once means that the server has stopped answering; later requests count as failed.
constexpr std::size_t kMaxInFlight = 20'000;

class Player {
 public:
  Player(const Workload& workload, const ReplaySettings& settings)
      : workload_(workload), settings_(settings), users_(workload, settings.seed) {}

  Replayed run() {
    loop_.spawn(play());
    loop_.run();
    if (!fatal_.empty()) throw std::runtime_error(fatal_);
    return {{samples_.begin(), samples_.end()}, caller_.workers(), first_error_};
  }

 private:
  io::Task<> play() {
    fatal_ = co_await caller_.begin();
    if (fatal_.empty()) {
      const io::Task<> playing = settings_.users == 0 ? play_open_loop() : play_closed_loop();
      co_await playing;
    }
    while (in_flight_ != 0) co_await ended_.wait();
    loop_.stop();
  }

  io::Task<> play_open_loop() {
    for (const TraceRequest& request : workload_.requests) {
      Sample& sample =
          samples_.emplace_back(Sample{.arrival_s = (request.at_s - workload_.requests.front().at_s) / settings_.load});
      co_await loop_.sleep_until(caller_.began() + from_seconds(sample.arrival_s));
      if (in_flight_ < kMaxInFlight) loop_.spawn(send(request, sample));
    }
  }

  io::Task<> send(const TraceRequest& request, Sample& sample) {
    ++in_flight_;
    io::Cancel never;
    const Caller::Failure failure = co_await caller_.send(request, sample, never);
    if (first_error_.empty()) first_error_ = failure.message;
    if (settings_.progress) settings_.progress(++done_, workload_.requests.size());
    --in_flight_;
    ended_.notify();
  }

  io::Task<> play_closed_loop() {
    constexpr std::size_t kSteps = 100;
    begin_turns(users_.start(settings_.users, settings_.run_s));
    for (std::size_t step = 1; step <= kSteps; ++step) {
      co_await loop_.sleep_until(caller_.began() +
                                 from_seconds(settings_.run_s / settings_.speed * static_cast<double>(step) / kSteps));
      if (settings_.progress) settings_.progress(step, kSteps);
    }
    time_is_up_.request();
  }

  // NOLINTBEGIN(misc-no-recursion): each turn is a task of its own.
  void begin_turns(const std::vector<Users::Due>& due) {
    for (const auto [agent, after_s] : due) loop_.spawn(play_turn(agent, from_seconds(after_s / settings_.speed)));
  }

  io::Task<> play_turn(std::size_t agent, Duration pause) {
    ++in_flight_;
    co_await rest(pause);
    const TraceRequest request = users_.request(agent);
    Sample& sample = samples_.emplace_back(Sample{.arrival_s = caller_.now_s()});
    Caller::Failure failure = co_await caller_.send(request, sample, time_is_up_);
    while (sample.refused && !time_is_up_.requested()) {
      sample = {.tries_refused = sample.tries_refused + 1, .arrival_s = sample.arrival_s};
      co_await rest(failure.retry_after);
      failure = co_await caller_.send(request, sample, time_is_up_);
    }
    if (!sample.served) sample.finish_s = time_is_up_.requested() ? 0 : caller_.now_s();
    if (first_error_.empty() && !time_is_up_.requested()) first_error_ = failure.message;
    if (!sample.served) co_await rest(failure.retry_after);
    if (!time_is_up_.requested()) begin_turns(users_.advance(agent));
    --in_flight_;
    ended_.notify();
  }
  // NOLINTEND(misc-no-recursion)

  io::Task<> rest(Duration pause) {
    io::Signal over(loop_);
    const io::Cancel::Scope scope(&time_is_up_, [&over] { over.notify(); });
    co_await over.wait(io::now() + pause);
  }

  const Workload& workload_;
  const ReplaySettings& settings_;
  io::Cancel time_is_up_;
  io::Loop loop_;
  Caller caller_{workload_, settings_, loop_};
  io::Signal ended_{loop_};
  Users users_;
  std::deque<Sample> samples_;
  std::size_t in_flight_ = 0;
  std::size_t done_ = 0;
  std::string fatal_, first_error_;
};

}  // namespace

Replayed replay(const Workload& workload, const ReplaySettings& settings) {
  io::raise_file_limit();
  return Player(workload, settings).run();
}

}  // namespace kvroute::bench
