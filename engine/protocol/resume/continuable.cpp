#include "engine/protocol/resume/continuable.hpp"

#include "engine/protocol/content_parts.hpp"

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
  const JsonValue format =
      either(body["response_format"], either(body["text"]["format"], body["output_config"]["format"]));
  bool has_logprobs = false;
  for_each_item(body["include"], [&](const JsonValue& each) { has_logprobs |= text_of(each).ends_with("logprobs"); });
  return count_of(body["n"]).value_or(1) == 1 && count_of(body["best_of"]).value_or(1) == 1 && !has_logprobs &&
         is_among(text_of(format["type"]), {"", "text"}) &&
         is_among(text_of(choice.is_object() ? choice["type"] : choice), {"", "auto", "none"}) &&
         !has_any(body, {"structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
                         "structural_tag", "grammar", "json_schema", "regex", "ebnf", "logprobs", "prompt_logprobs",
                         "echo", "suffix", "use_beam_search", "prompt_embeds", "kv_transfer_params", "audio"});
}

// What one worker has stored is not with another, and a tool that the server runs must not run twice.
bool needs_its_worker(const JsonValue& body) {
  return has_server_tools(body["tools"]) || has_any(body, {"previous_response_id", "conversation", "background"});
}

bool is_only_text(const JsonValue& content) {
  bool is_text = true;
  for_each_item(content, [&](const JsonValue& part) {
    const std::string_view type = text_of(part["type"]);
    is_text = is_text && (type.ends_with("text") || is_among(type, {"thinking", "redacted_thinking", "tool_use"}) ||
                          (type == "tool_result" && is_only_text(part["content"])));
  });
  return is_text;
}

bool read_messages(const JsonValue& body, Continuable& request) {
  const JsonValue messages = body[request.api == Api::responses ? "input" : "messages"];
  JsonValue last;
  for_each_item(messages, [&](const JsonValue& message) {
    last = message;
    request.allows_ids = request.allows_ids && is_only_text(message["content"]) && is_only_text(message["output"]);
  });
  if (!last.is_object()) return request.api == Api::responses && messages.is_string();
  // Without that flag, engines differ in whether they continue a last message of the assistant's.
  return (text_of(last["role"]) != "assistant" && text_of(last["type"]) != "reasoning") ||
         (request.api == Api::chat && is_set(body["continue_final_message"]) && last["content"].is_string());
}

}  // namespace

std::optional<Continuable> read_continuable(const JsonValue& body, Api api) {
  // Reasoning that the client is not shown is lost with the worker, though the text that follows rests on it.
  const bool hides_reasoning = is_given(body["include_reasoning"]) && !is_true(body["include_reasoning"]);
  if (api == Api::generate || !is_free_text(body) || hides_reasoning || needs_its_worker(body)) return std::nullopt;
  const JsonValue limit = api == Api::responses
                              ? body["max_output_tokens"]
                              : either(either(body["n_predict"], body["max_completion_tokens"]), body["max_tokens"]);
  Continuable request{.api = api,
                      .allows_ids = !has_any(body, {"truncate_prompt_tokens"}),
                      .holds_text_back = has_any(body, {"stop", "stop_sequences", "tools", "functions"}),
                      .asks_for_ids = is_set(body["return_token_ids"]),
                      .asks_for_usage = is_set(body["stream_options"]["include_usage"]),
                      .states_limit = limit.error() == simdjson::SUCCESS,
                      .max_tokens = count_of(limit)};
  const JsonValue stops = either(body["stop"], body["stop_sequences"]);
  const auto add_stop = [&request](const JsonValue& stop) { request.stops.emplace_back(text_of(stop)); };
  if (stops.is_string()) add_stop(stops);
  for_each_item(stops, add_stop);
  const auto is_long = [](const std::string& stop) { return stop.size() > kLongestStop; };
  if (request.stops.size() > kMostStops || std::ranges::any_of(request.stops, is_long)) return std::nullopt;
  if (api != Api::completions) return read_messages(body, request) ? std::optional(request) : std::nullopt;
  request.has_text_prompt = body["prompt"].is_string();
  if (request.has_text_prompt || (request.allows_ids && count_of(body["prompt"].at(0)))) return request;
  return std::nullopt;
}

}  // namespace kvroute
