#include "engine/protocol/dialect.hpp"

#include <fmt/core.h>

#include "base/json.hpp"

namespace kvroute {
namespace {

std::optional<double> seconds_of(const JsonValue& milliseconds) {
  double value = 0;
  if (milliseconds.get(value) != simdjson::SUCCESS || value < 0) return std::nullopt;
  return value / 1000;
}

}  // namespace

const Dialect& dialect_of(Api api) {
  constexpr std::array<const Dialect& (*)(), kApiCount> kDialects = {
      chat_dialect, completions_dialect, responses_dialect, messages_dialect, generate_dialect, other_dialect};
  return kDialects.at(static_cast<std::size_t>(api))();
}

std::optional<JsonValue> Dialect::error_in(std::string_view type, const JsonValue& event) const {
  const JsonValue nested = event["error"];
  if (type == "error" || text_of(event["object"]) == "error") return either(nested, event);
  if (type.empty() && (nested.is_object() || !text_of(nested).empty())) return nested;
  return std::nullopt;
}

void Dialect::read_facts(const JsonValue& reply, ReplyFacts& facts) const {
  if (const JsonValue usage = reply["usage"]; usage.is_object()) {
    facts.weights_version = text_of(reply["metadata"]["weight_version"]);
    facts.usage.prompt_tokens = count_of(usage["prompt_tokens"]);
    facts.usage.cached_tokens = count_of(usage["prompt_tokens_details"]["cached_tokens"]);
    facts.usage.output_tokens = count_of(usage["completion_tokens"]);
  }
  for_each_item(reply["choices"], [&](const JsonValue& choice) {
    const std::string_view reason = text_of(choice["finish_reason"]);
    const std::uint64_t bit = 1ULL << (count_of(choice["index"]).value_or(0) % 64);
    if (choice["finish_reason"].is_null()) facts.begun_choices |= bit;
    if (!reason.empty()) facts.finished_choices |= bit;
    if (reason == "abort") facts.cut = Cut::aborted;
    if (reason == "error") facts.cut = Cut::failed;
  });
  if (facts.cut == Cut::aborted) facts.response_id = text_of(reply["id"]);
  read_engine_timings(reply, facts.usage);
  facts.lacks_knowledge = facts.lacks_knowledge || blames_kdn(reply["_cacheroute_meta"]);
}

void Dialect::read_engine_timings(const JsonValue& reply, Usage& usage) {
  if (const JsonValue metrics = reply["metrics"]; metrics.is_object()) {
    usage.prefill_s = seconds_of(metrics["time_to_first_token_ms"]);  // From when it was scheduled.
    usage.queue_s = seconds_of(metrics["queue_time_ms"]);
  }
  // llama.cpp ends every stream with these, whether or not usage was asked for.
  const JsonValue timings = reply["timings"];
  if (!timings.is_object()) return;
  usage.prefill_s = seconds_of(timings["prompt_ms"]);
  const std::optional<std::uint32_t> computed = count_of(timings["prompt_n"]), cached = count_of(timings["cache_n"]);
  if (!computed || !cached) return;
  usage.prompt_tokens = *computed + *cached;
  usage.cached_tokens = cached;
  if (const std::optional<std::uint32_t> output = count_of(timings["predicted_n"])) usage.output_tokens = output;
}

std::uint32_t tokens_in(const JsonValue& event) {
  constexpr std::size_t kMostBytesOfToken = 6;  // On average.
  const JsonValue choice = event["choices"].at(0);
  const JsonValue delta = either(choice["delta"], event["delta"]);
  std::size_t bytes = 0, spaces = 0;
  for (const JsonValue& each :
       {choice["text"], event["content"], delta, delta["content"], delta["text"], delta["reasoning"], delta["thinking"],
        delta["partial_json"], delta["tool_calls"].at(0)["function"]["arguments"]}) {
    const std::string_view text = text_of(each);
    bytes += text.size();
    for (std::size_t i = 1; i < text.size(); ++i) spaces += text[i - 1] == ' ' && text[i] != ' ' ? 1 : 0;
  }
  // A single token can be long.
  return static_cast<std::uint32_t>(
      std::max({bytes > 4 * kMostBytesOfToken ? bytes / kMostBytesOfToken : 0, spaces, 1UL}));
}

std::string Dialect::error_body(const ApiError& error) const {
  const char* type =
      error.status == 429 ? "rate_limit_error" : (error.status >= 500 ? "server_error" : "invalid_request_error");
  return fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":"{}"}}}})", json_string(error.message),
                     type, error.param.empty() ? "null" : json_string(error.param), error.code);
}

std::string Dialect::error_events(const ApiError& error, const ReplyFacts& /*facts*/) const {
  return "data: " + error_body(error) + "\n\n";
}

}  // namespace kvroute
