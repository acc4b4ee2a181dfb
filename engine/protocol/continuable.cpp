#include "engine/protocol/continuable.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMostStops = 64, kLongestStop = 1024;

// Not absent, null, false or empty.
bool is_set(const JsonValue& value) {
  if (value.is_bool()) return value.get_bool().value_unsafe();
  return is_given(value) && !is_empty(value.value_unsafe());
}

bool has_any(const JsonValue& body, std::initializer_list<const char*> keys) {
  return std::ranges::any_of(keys, [&](const char* key) { return is_set(body[key]); });
}

// A grammar would start afresh in the middle of the text, and log-probabilities and echoes would not fit together.
bool is_free_text(const JsonValue& body) {
  const JsonValue choice = body["tool_choice"];
  return count_of(body["n"]).value_or(1) == 1 && count_of(body["best_of"]).value_or(1) == 1 &&
         is_among(text_of(body["response_format"]["type"]), {"", "text"}) && !choice.is_object() &&
         text_of(choice) != "required" &&
         !has_any(body, {"structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
                         "structural_tag", "grammar", "json_schema", "regex", "ebnf", "logprobs", "prompt_logprobs",
                         "echo", "suffix", "use_beam_search", "prompt_embeds", "kv_transfer_params", "audio"});
}

bool read_messages(const JsonValue& body, Continuable& request) {
  JsonValue last;
  for_each_item(body["messages"], [&](const JsonValue& message) {
    last = message;
    for_each_item(message["content"], [&](const JsonValue& part) {
      request.allows_ids = request.allows_ids && text_of(part["type"]) == "text";
    });
  });
  if (!last.is_object()) return false;
  // Without that flag, engines differ in whether they continue a last message of the assistant's.
  return text_of(last["role"]) != "assistant" ||
         (is_set(body["continue_final_message"]) && last["content"].is_string());
}

}  // namespace

std::optional<Continuable> read_continuable(const JsonValue& body, Api api) {
  // Reasoning that the client is not shown is lost with the worker, though the text that follows rests on it.
  const bool hides_reasoning = is_given(body["include_reasoning"]) && !is_true(body["include_reasoning"]);
  if (!is_free_text(body) || hides_reasoning) return std::nullopt;
  const JsonValue limit = either(either(body["n_predict"], body["max_completion_tokens"]), body["max_tokens"]);
  Continuable request{.api = api,
                      .allows_ids = !has_any(body, {"stop", "tools", "functions", "truncate_prompt_tokens"}),
                      .asks_for_ids = is_set(body["return_token_ids"]),
                      .asks_for_usage = is_set(body["stream_options"]["include_usage"]),
                      .states_limit = limit.error() == simdjson::SUCCESS,
                      .max_tokens = count_of(limit)};
  const auto add_stop = [&request](const JsonValue& stop) { request.stops.emplace_back(text_of(stop)); };
  if (body["stop"].is_string()) add_stop(body["stop"]);
  for_each_item(body["stop"], add_stop);
  const auto is_long = [](const std::string& stop) { return stop.size() > kLongestStop; };
  if (request.stops.size() > kMostStops || std::ranges::any_of(request.stops, is_long)) return std::nullopt;
  if (api == Api::chat) return read_messages(body, request) ? std::optional(request) : std::nullopt;
  request.has_text_prompt = body["prompt"].is_string();
  if (request.has_text_prompt || (request.allows_ids && count_of(body["prompt"].at(0)))) return request;
  return std::nullopt;
}

}  // namespace kvroute
