#include "bench/workload/trace_file.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "bench/workload/ragpulse.hpp"
#include "bench/workload/trace_lines.hpp"

namespace kvroute::bench {
namespace {

constexpr double kMaxSpanMs = 366 * 86400e3;

// Mooncake's format has milliseconds, but other traces have its fields and count in seconds.
TimeUnit unit_of(const std::vector<TraceRequest>& requests, const std::string& name) {
  constexpr double kFirstUnixS = 1e9, kFirstUnixMs = 1e11, kLeastUsualGapMs = 10;
  constexpr std::size_t kFewRequests = 20;
  const auto [first, last] = std::ranges::minmax_element(requests, {}, &TraceRequest::at_s);
  if (first->at_s >= kFirstUnixS) return first->at_s < kFirstUnixMs ? TimeUnit::seconds : TimeUnit::milliseconds;
  const double gap = (last->at_s - first->at_s) / static_cast<double>(requests.size());
  if (requests.size() < kFewRequests || gap == 0 || gap >= kLeastUsualGapMs) return TimeUnit::milliseconds;
  throw InputError(
      fmt::format("{}: its timestamps may be seconds, since as milliseconds they make {:.0f} requests a second; "
                  "say which with --time-unit s or --time-unit ms",
                  name, 1000 / gap));
}

}  // namespace

// Traces round their times, so the requests of one time are spread evenly up to the next. Times become seconds from 0.
void settle_times(std::vector<TraceRequest>& requests) {
  std::stable_sort(requests.begin(), requests.end(),
                   [](const TraceRequest& a, const TraceRequest& b) { return a.at_s < b.at_s; });
  const double start_ms = requests.front().at_s;
  for (std::size_t first = 0, end = 0; first < requests.size(); first = end) {
    const double at_ms = requests[first].at_s;
    while (end < requests.size() && requests[end].at_s == at_ms) ++end;
    const double gap_ms = end < requests.size() ? requests[end].at_s - at_ms : 0;
    for (std::size_t i = first; i < end; ++i) {
      requests[i].at_s =
          (at_ms - start_ms + gap_ms * static_cast<double>(i - first) / static_cast<double>(end - first)) / 1000;
    }
  }
}

Workload parse_trace(std::string_view text, const std::string& name, std::uint32_t block_tokens, TimeUnit unit) {
  Workload workload{.name = name, .block_tokens = block_tokens};
  TraceLines lines(block_tokens);
  for_each_line(text, name, [&](dom::object line) {
    TraceRequest& request = workload.requests.emplace_back(lines.read(line));
    if (unit == TimeUnit::unstated && is_bailians(line)) unit = TimeUnit::seconds;
    // A trace may leave out the partial last block, which then matches nothing.
    if (request.blocks.size() * block_tokens < request.input_tokens)
      request.blocks.push_back(hash64("partial", workload.requests.size()));
  });
  if (workload.requests.empty()) throw InputError(name + ": it has no requests");
  if (lines.has_delays()) unit = TimeUnit::milliseconds;
  if (unit == TimeUnit::unstated) unit = unit_of(workload.requests, name);
  for (TraceRequest& request : workload.requests) request.at_s *= unit == TimeUnit::seconds ? 1000 : 1;
  settle_times(workload.requests);
  if (workload.requests.back().at_s * 1000 > kMaxSpanMs)
    throw InputError(name +
                     ": its timestamps span over a year; they must be milliseconds, or seconds with --time-unit s");
  return workload;
}

Workload read_trace(const std::string& path, std::uint32_t block_tokens, TimeUnit unit) {
  if (is_ragpulse(path)) return read_ragpulse(path);
  return parse_trace(read_text_file(path, kMaxTraceBytes), file_label(path), block_tokens, unit);
}

}  // namespace kvroute::bench
