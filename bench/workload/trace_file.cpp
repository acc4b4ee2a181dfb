#include "bench/workload/trace_file.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "bench/workload/ragpulse.hpp"
#include "bench/workload/trace_fields.hpp"

namespace kvroute::bench {
namespace {

constexpr double kMaxSpanMs = 366 * 86400e3;

// A recording has a number in place of a name that it keeps secret.
std::string name_in(dom::object line, std::string_view key) {
  if (!has_field(line, key)) return "";
  const dom::element value = field(line, key);
  if (!value.is_string() && !value.is_number()) throw InputError(fmt::format("{} must be a string or a number", key));
  return value.is_string() ? std::string(trim(text(line, key))) : simdjson::minify(value);
}

std::shared_ptr<const Origin> read_origin(dom::object line) {
  Origin origin{name_in(line, "model"), name_in(line, "tenant")};
  if (has_field(line, "priority")) {
    const double priority = parse_number(name_in(line, "priority")).value_or(NAN);
    if (!(std::abs(priority) <= INT32_MAX)) throw InputError("priority must be a whole number");
    origin.priority = static_cast<std::int32_t>(priority);
  }
  if (dom::object headers; has_field(line, "headers")) {
    if (field(line, "headers").get(headers) != simdjson::SUCCESS) throw InputError("headers must be an object");
    for (const auto [name, value] : headers)
      origin.headers[ascii_lower(name)] =
          value.is_string() ? std::string(value.get_string().value_unsafe()) : simdjson::minify(value);
  }
  const bool is_empty = origin.model.empty() && origin.tenant.empty() && !origin.priority && origin.headers.empty();
  return is_empty ? nullptr : std::make_shared<const Origin>(std::move(origin));
}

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

TraceRequest read_trace_request(dom::object line, std::uint32_t block_tokens) {
  TraceRequest request;
  request.at_s = number(line, "timestamp", 1e15, false);
  const auto input_tokens = static_cast<std::uint32_t>(number(line, "input_length", kMaxTokens, true));
  request.input_tokens = std::max(input_tokens, 1U);
  request.output_tokens =
      static_cast<std::uint32_t>(std::max(number(line, "output_length", kMaxOutputTokens, true), 1.0));

  for (const dom::element each : list(line, "hash_ids")) {
    const std::optional<std::uint64_t> id = id_of(each);
    if (!id) throw InputError(fmt::format("hash_ids[{}] must be an integer or a string", request.blocks.size()));
    // Chained here too, in case a trace names each block by its own content alone.
    request.blocks.push_back(mix(request.blocks.empty() ? 0 : request.blocks.back(), *id));
  }
  const std::size_t wanted = (request.input_tokens + block_tokens - 1) / block_tokens;
  if (request.blocks.size() > wanted || request.blocks.size() < input_tokens / block_tokens) {
    throw InputError(fmt::format(
        "hash_ids has {} ids, but an input_length of {} makes {} blocks of {} tokens; is --block-tokens right?",
        request.blocks.size(), input_tokens, wanted, block_tokens));
  }
  if (dom::element session; line["session"].get(session) == simdjson::SUCCESS && id_of(session))
    request.session = mix(1, *id_of(session));
  request.origin = read_origin(line);
  return request;
}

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
  for_each_line(text, name, [&](dom::object line) {
    TraceRequest& request = workload.requests.emplace_back(read_trace_request(line, block_tokens));
    if (unit == TimeUnit::unstated && is_bailians(line)) unit = TimeUnit::seconds;
    // A trace may leave out the partial last block, which then matches nothing.
    if (request.blocks.size() * block_tokens < request.input_tokens)
      request.blocks.push_back(hash64("partial", workload.requests.size()));
  });
  if (workload.requests.empty()) throw InputError(name + ": it has no requests");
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
