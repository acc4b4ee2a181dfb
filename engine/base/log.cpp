#include "engine/base/log.hpp"

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>

#include "fingerprint/text.hpp"

namespace kvroute::log {
namespace {

constexpr std::size_t kQueueLines = 8192;
constexpr std::size_t kMaxLineBytes = 4096;

std::atomic<Level> threshold = Level::info;

// Destroying the pool writes what is still queued.
struct Output {
  std::shared_ptr<spdlog::sinks::stderr_sink_mt> sink = std::make_shared<spdlog::sinks::stderr_sink_mt>();
  std::shared_ptr<spdlog::details::thread_pool> pool = std::make_shared<spdlog::details::thread_pool>(kQueueLines, 1);
  std::shared_ptr<spdlog::async_logger> logger =
      std::make_shared<spdlog::async_logger>("kvroute", sink, pool, spdlog::async_overflow_policy::overrun_oldest);

  Output() {
    logger->set_level(spdlog::level::debug);
    logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
  }
};

}  // namespace

void set_level(Level level) { threshold = level; }
bool enabled(Level level) { return level >= threshold.load(std::memory_order_relaxed); }

void write(Level level, std::string_view message) {
  if (!enabled(level)) return;
  static const Output output;
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  output.logger->log(kLevels.at(static_cast<std::size_t>(level)), printable(message, kMaxLineBytes));
}

}  // namespace kvroute::log
