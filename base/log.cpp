#include "base/log.hpp"

#include <fmt/chrono.h>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <future>

#include "base/json.hpp"
#include "base/text.hpp"

namespace kvroute::log {
namespace {

constexpr std::size_t kQueueLines = 8192;
constexpr std::size_t kMaxLineBytes = 4096;

constexpr std::chrono::seconds kLongestFlush(2);

std::atomic<Level> threshold = Level::info;
std::atomic<bool> as_json = false;

struct Output {
  std::shared_ptr<spdlog::sinks::stderr_sink_mt> sink = std::make_shared<spdlog::sinks::stderr_sink_mt>();
  std::shared_ptr<spdlog::details::thread_pool> pool = std::make_shared<spdlog::details::thread_pool>(kQueueLines, 1);
  std::shared_ptr<spdlog::async_logger> logger =
      std::make_shared<spdlog::async_logger>("kvroute", sink, pool, spdlog::async_overflow_policy::overrun_oldest);

  Output() {
    logger->set_level(spdlog::level::debug);
    logger->set_pattern("%v");
  }

  // Destroying the pool writes what is still queued. A reader of standard error that has stopped must not keep the
  // process from ending, and the usual way out would wait for that stream too.
  ~Output() {
    const std::future<void> written = std::async(std::launch::async, [this] { pool.reset(); });
    if (written.wait_for(kLongestFlush) == std::future_status::timeout) std::_Exit(0);
  }
};

void enqueue(const std::string& line) {
  static const Output output;
  output.logger->info(std::string_view(line));
}

// `rest` is text, or JSON members if `json`.
std::string line_of(Level level, bool json, std::string_view rest) {
  constexpr std::array kNames = {"debug", "info", "warning", "error"};
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  const auto millis = std::chrono::duration_cast<std::chrono::milliseconds>(since_epoch).count();
  const std::string time =
      fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:03}Z", fmt::gmtime(static_cast<std::time_t>(millis / 1000)), millis % 1000);
  const char* name = kNames.at(static_cast<std::size_t>(level));
  return json ? fmt::format(R"({{"time":"{}","level":"{}",{}}})", time, name, rest)
              : fmt::format("{} {} {}", time, name, rest);
}

std::string line_of(Level level, std::string_view message) {
  const std::string safe = printable(message, kMaxLineBytes);
  const bool json = as_json;
  return line_of(level, json, json ? "\"message\":" + json_string(safe) : safe);
}

}  // namespace

bool Throttle::allows() {
  const std::int64_t period = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::seconds(10);
  if (period_.exchange(period) != period) lines_ = 0;
  return ++lines_ <= 20;
}

void set_level(Level level) { threshold = level; }
bool enabled(Level level) { return level >= threshold.load(std::memory_order_relaxed); }

void write(Level level, std::string_view message) {
  if (enabled(level)) enqueue(line_of(level, message));
}

void set_json(bool json) { as_json = json; }

void event(std::string_view name, std::string_view fields) {
  const bool json = as_json;
  enqueue(line_of(Level::info, json,
                  json ? fmt::format(R"("message":"{}",{})", name, fields) : fmt::format("{} {{{}}}", name, fields)));
}

void write_now(Level level, std::string_view message) { std::fputs((line_of(level, message) + "\n").c_str(), stderr); }

void write_last(std::initializer_list<std::string_view> pieces) {
  namespace chrono = std::chrono;
  const auto now = chrono::floor<chrono::milliseconds>(chrono::system_clock::now());
  const chrono::year_month_day date(chrono::floor<chrono::days>(now));
  const chrono::hh_mm_ss time(now - chrono::sys_days(date));
  const bool json = as_json;
  fmt::basic_memory_buffer<char, kMaxLineBytes> line;
  fmt::format_to(std::back_inserter(line), "{}{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z{}", json ? R"({"time":")" : "",
                 static_cast<int>(date.year()), static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                 time.hours().count(), time.minutes().count(), time.seconds().count(), time.subseconds().count(),
                 json ? R"(","level":"error","message":")" : " error ");
  for (const std::string_view piece : pieces) {
    for (const char c : piece.substr(0, 256)) line.push_back(c < ' ' || c > '~' || c == '"' || c == '\\' ? '?' : c);
  }
  line.append(std::string_view(json ? "\"}\n" : "\n"));
  std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace kvroute::log
