// What the commands read and write.
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/input_error.hpp"
#include "bench/workload/generators.hpp"
#include "bench/workload/session_files.hpp"
#include "bench/workload/trace_file.hpp"
#include "commands.hpp"

namespace kvroute::bench {
namespace {

// Caches are cold for the first thousand requests or so.
constexpr std::size_t kFewestSizedRequests = 2000;

void write_to(const std::string& path, const std::string& text) {
  if (path == "-") return fmt::print("{}", text);
  if (!(std::ofstream(path) << text << std::flush)) throw std::runtime_error(path + ": cannot write it");
}

}  // namespace

Workload InputFlags::load() const {
  if (trace.empty()) return generate_workload(workload.empty() ? "chat" : workload, seed, requests);
  Workload read = read_trace(trace, block_tokens, time_unit);
  if (requests != 0 && requests < read.requests.size()) read.requests.resize(requests);
  return read;
}

Workload InputFlags::load_sessions() const {
  if (!trace.empty() || !workload.empty() || requests != 0)
    throw InputError("--users plays sessions, so it takes --sessions, and not --trace, --workload or --requests");
  Workload read = sessions.empty() ? generate_sessions(seed) : read_sessions(sessions, subagents, block_tokens);
  shrink_sessions(read, shrink);
  return read;
}

Demand InputFlags::demand(bool is_closed_loop, std::size_t seeds) const {
  const auto first = std::make_shared<const Workload>(is_closed_loop ? load_sessions() : load());
  const auto workload_for = [this, first, is_closed_loop](std::uint64_t own_seed, std::size_t stretch) {
    if (!trace.empty() || !sessions.empty()) return std::shared_ptr(first);
    InputFlags own = *this;
    own.seed = own_seed;
    if (!is_closed_loop) own.requests = std::max(first->requests.size(), kFewestSizedRequests) * stretch;
    return std::make_shared<const Workload>(is_closed_loop ? own.load_sessions() : own.load());
  };
  return {workload_for, !trace.empty(), seed, seeds};
}

void OutputFlags::check() const {
  for (const std::string& path : {json, html}) {
    if (path.empty() || path == "-") continue;
    const std::filesystem::path file = std::filesystem::absolute(path);
    if (is_directory(file) || access((exists(file) ? file : file.parent_path()).c_str(), W_OK) != 0) {
      throw InputError(path + ": cannot write it; does its folder exist?");
    }
  }
}

void OutputFlags::write(const Report& report) const {
  fmt::print(json == "-" || html == "-" ? stderr : stdout, "{}", report_text(report));
  if (!json.empty()) write_to(json, report_json(report, timing));
  if (!html.empty()) write_to(html, report_html(report));
}

void show_progress(std::size_t done, std::size_t total) {
  static const bool is_terminal = isatty(STDERR_FILENO) != 0;
  constexpr std::size_t kWidth = 40;
  if (!is_terminal) return;
  if (done >= total) return fmt::print(stderr, "\r\x1B[K");
  fmt::print(stderr, "\r[{:<{}}] {} of {}", std::string(kWidth * done / total, '#'), kWidth, done, total);
}

}  // namespace kvroute::bench
