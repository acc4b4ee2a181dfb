#include "bench/workload/trace_file.hpp"

#include <fmt/core.h>
#include <simdjson.h>

#include <cmath>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute::bench {
namespace {

namespace dom = simdjson::dom;

constexpr std::size_t kMaxTraceBytes = std::size_t{4} << 30U;
constexpr double kMaxTokens = 1e8;
constexpr double kMaxOutputTokens = 1e6;
constexpr double kMaxSpanMs = 366 * 86400e3;

dom::element field(dom::object line, std::string_view key) {
  dom::element value;
  if (line.at_key_case_insensitive(key).get(value) != simdjson::SUCCESS)
    throw InputError(fmt::format("{} is missing", key));
  return value;
}

double number(dom::object line, std::string_view key, double max, bool whole) {
  const dom::element value = field(line, key);
  double parsed = NAN;
  if (std::string_view text; value.get(text) == simdjson::SUCCESS) {
    parsed = parse_number(text).value_or(NAN);
  } else if (value.is_number()) {
    parsed = value.get_double().value_unsafe();
  }
  if (!(parsed >= 0 && parsed <= max) || (whole && parsed != std::floor(parsed))) {
    throw InputError(fmt::format("{} must be a {}number from 0 to {:g}, not {}", key, whole ? "whole " : "", max,
                                 printable(simdjson::minify(value), 40)));
  }
  return parsed;
}

std::optional<std::uint64_t> id_of(dom::element value) {
  if (std::uint64_t id = 0; value.get(id) == simdjson::SUCCESS) return id;
  if (std::int64_t id = 0; value.get(id) == simdjson::SUCCESS) return static_cast<std::uint64_t>(id);
  if (double id = 0; value.get(id) == simdjson::SUCCESS && id == std::floor(id) && id >= 0 && id < 0x1p53)
    return static_cast<std::uint64_t>(id);
  if (std::string_view id; value.get(id) == simdjson::SUCCESS) return hash64(id);
  return std::nullopt;
}

TraceRequest read_request(dom::object line, std::uint32_t block_tokens) {
  TraceRequest request;
  request.at_s = number(line, "timestamp", 1e15, false);
  const auto input_tokens = static_cast<std::uint32_t>(number(line, "input_length", kMaxTokens, true));
  request.input_tokens = std::max(input_tokens, 1U);
  request.output_tokens =
      static_cast<std::uint32_t>(std::max(number(line, "output_length", kMaxOutputTokens, true), 1.0));

  dom::array ids;
  if (field(line, "hash_ids").get(ids) != simdjson::SUCCESS) throw InputError("hash_ids must be a list");
  for (const dom::element each : ids) {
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

}  // namespace

Workload parse_trace(std::string_view text, const std::string& name, std::uint32_t block_tokens) {
  Workload workload{.name = name, .block_tokens = block_tokens};
  dom::parser parser;
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  for (std::size_t line_number = 1; !text.empty(); ++line_number) {
    const std::size_t length = std::min(text.find(line_end), text.size());
    const std::string_view line = trim(without_bom(text.substr(0, length)));
    text.remove_prefix(std::min(length + 1, text.size()));
    if (line.empty()) continue;
    try {
      dom::object object;
      if (parser.parse(line.data(), line.size()).get(object) != simdjson::SUCCESS) {
        throw InputError("it is not a whole JSON object; a trace has one on each line");
      }
      TraceRequest& request = workload.requests.emplace_back(read_request(object, block_tokens));
      // A trace may leave out the partial last block, which then matches nothing.
      if (request.blocks.size() * block_tokens < request.input_tokens)
        request.blocks.push_back(hash64("partial", workload.requests.size()));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: line {}: {}", name, line_number, error.what()));
    }
  }
  if (workload.requests.empty()) throw InputError(name + ": it has no requests");
  settle_times(workload.requests);
  if (workload.requests.back().at_s * 1000 > kMaxSpanMs)
    throw InputError(name + ": its timestamps span over a year; they must be milliseconds");
  return workload;
}

Workload read_trace(const std::string& path, std::uint32_t block_tokens) {
  return parse_trace(read_text_file(path, kMaxTraceBytes), file_label(path), block_tokens);
}

}  // namespace kvroute::bench
