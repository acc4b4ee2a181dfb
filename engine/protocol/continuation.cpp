#include "engine/protocol/continuation.hpp"

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "engine/protocol/json_body.hpp"

namespace kvroute {
namespace {

void continue_chat(Json& body, const Transcript& so_far, bool by_ids) {
  // An engine that ignores the ids goes on from this text, where it would otherwise begin again.
  Json& messages = body["messages"];
  if (text_at(messages.back(), "role") == "assistant") {
    messages.back()["content"] = text_at(messages.back(), "content").append(so_far.stem());
  } else if (!so_far.stem().empty()) {
    messages.push_back({{"role", "assistant"}, {"content", so_far.stem()}});
  }
  if (!so_far.stem().empty()) {
    body["continue_final_message"] = true;
    body["add_generation_prompt"] = false;
  }
  if (by_ids) body["kv_transfer_params"] = {{"prompt_token_ids", so_far.ids}};
}

void lower_limit(Json& body, const char* key, std::uint32_t by) {
  if (const Json& limit = member(body, key); limit.is_number() && limit > 0 && limit < INT32_MAX)
    body[key] = limit.get<std::uint32_t>() - std::min(limit.get<std::uint32_t>(), by);
}

}  // namespace

std::string continue_body(std::string_view body, const Continuable& request, const Transcript& so_far, bool by_ids) {
  Json json = parse_json(body, RepeatedKeys::last_wins, kMaxBodyDepth);
  if (request.api == Api::chat) {
    continue_chat(json, so_far, by_ids);
  } else {
    json["prompt"] = by_ids ? Json(so_far.ids) : Json(text_at(json, "prompt").append(so_far.stem()));
  }
  if (!request.states_limit && request.max_tokens) json["max_tokens"] = *request.max_tokens;
  for (const char* key : {"max_tokens", "max_completion_tokens", "min_tokens", "n_predict"})
    lower_limit(json, key, so_far.tokens - (by_ids ? 0 : so_far.blank_tokens));
  return to_text(json);
}

bool is_complete(const Continuable& request, const Transcript& so_far) {
  return so_far.has_finish_reason || (request.max_tokens && so_far.tokens >= *request.max_tokens);
}

std::string closing_events(const Continuable& request, const Transcript& so_far) {
  const bool is_chat = request.api == Api::chat;
  Json chunk = {{"id", so_far.id},
                {"object", is_chat ? "chat.completion.chunk" : "text_completion"},
                {"created", so_far.created},
                {"model", so_far.model}};
  std::string events;
  if (!so_far.has_finish_reason) {
    const Json choice = {
        {"index", 0}, {is_chat ? "delta" : "text", is_chat ? Json::object() : Json("")}, {"finish_reason", "length"}};
    chunk["choices"] = Json::array({choice});
    events += "data: " + to_text(chunk) + "\n\n";
  }
  if (request.asks_for_usage && !so_far.has_usage) {
    const std::uint32_t prompt = so_far.prompt_tokens.value_or(request.guessed_prompt_tokens);
    chunk["choices"] = Json::array();
    chunk["usage"] = {
        {"prompt_tokens", prompt}, {"completion_tokens", so_far.tokens}, {"total_tokens", prompt + so_far.tokens}};
    events += "data: " + to_text(chunk) + "\n\n";
  }
  return events + "data: [DONE]\n\n";
}

}  // namespace kvroute
