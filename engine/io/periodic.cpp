#include "engine/io/periodic.hpp"

#include "base/log.hpp"

namespace kvroute::io {
namespace {

Task<Time> run_plain_step(const std::function<void()>& step, Duration interval) {
  step();
  co_return now() + interval;
}

}  // namespace

void Periodic::start(std::string name, Duration interval, std::function<void()> step) {
  start(std::move(name), [interval, step = std::move(step)] { return run_plain_step(step, interval); });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine owns both.
Task<> Periodic::run(std::string name, Step step) {
  while (!is_stopped()) {
    Time next;
    try {
      next = co_await step();
    } catch (const std::exception& error) {
      log::at(log::Level::error, "internal error in {}, which goes on: {}", name, error.what());
      next = now() + std::chrono::seconds(1);
    }
    has_run_ = true;
    co_await wake_.wait(next);
  }
  has_ended_ = true;
}

}  // namespace kvroute::io
