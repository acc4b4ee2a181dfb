#include "engine/protocol/resume/continuation.hpp"

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "engine/engines/engine_kind.hpp"
#include "engine/protocol/json_body.hpp"
#include "engine/protocol/reply_limit.hpp"

namespace kvroute {
namespace {

void add_last_message(Json& body, Api api, std::string_view text) {
  if (api == Api::responses) {
    Json& input = body["input"];
    if (input.is_string()) input = Json::array({{{"role", "user"}, {"content", input}}});
    const Json part = {{"type", "output_text"}, {"text", text}, {"annotations", Json::array()}};
    input.push_back({{"type", "message"},
                     {"id", "msg_resumed"},
                     {"role", "assistant"},
                     {"status", "in_progress"},
                     {"content", Json::array({part})}});
    return;
  }
  Json& messages = body["messages"];
  if (text_at(messages.back(), "role") == "assistant") {
    messages.back()["content"] = text_at(messages.back(), "content").append(text);
  } else {
    messages.push_back({{"role", "assistant"}, {"content", text}});
  }
  if (api != Api::chat) return;
  body["continue_final_message"] = true;
  body["add_generation_prompt"] = false;
}

void lower_by(Json& body, const char* key, std::uint32_t tokens, std::int64_t least) {
  if (const Json& limit = member(body, key); limit.is_number() && limit > 0 && limit < INT32_MAX)
    body[key] = std::max(limit.get<std::int64_t>() - tokens, least);
}

}  // namespace

Seam seam_without_ids(const Continuable& request, const Transcript& so_far, Engine engine) {
  const bool depends_on_engine = request.api == Api::responses || request.api == Api::messages;
  const bool takes_text =
      depends_on_engine ? engine_kind(engine).continues_text_in.have(request.api) : request.has_text_prompt;
  // A template would close reasoning that has not ended, or drop it.
  if (!takes_text || !so_far.reasoning.empty() || so_far.stem().empty()) return {};
  return {Seam::Way::by_text, so_far.tokens - so_far.blank_tokens};
}

std::string continue_body(std::string_view body, const Continuable& request, const Transcript& so_far, const Seam& seam,
                          const std::vector<std::uint32_t>& ids) {
  Json json = parse_json(body, RepeatedKeys::last_wins, kMaxBodyDepth);
  // It would be stored under another id than the client has, and without its beginning.
  if (request.api == Api::responses) json["store"] = false;
  if (seam.way == Seam::Way::replay) return to_text(json);

  const bool by_ids = seam.way == Seam::Way::by_ids;
  if (request.api == Api::completions) {
    json["prompt"] = by_ids ? Json(ids) : Json(text_at(json, "prompt").append(so_far.stem()));
  } else if (by_ids) {
    json["kv_transfer_params"] = {{"prompt_token_ids", ids}};
  } else {
    add_last_message(json, request.api, so_far.stem());
  }

  if (!request.states_limit && request.max_tokens) json["max_tokens"] = *request.max_tokens;
  lower_by(json, "min_tokens", seam.given, 0);
  // A reply that has reached its limit still needs its last events. The token that comes with them is dropped.
  for (const char* key : {"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"})
    lower_by(json, key, seam.given, 1);
  std::string text = to_text(json);
  if (!request.max_tokens) return text;
  return with_reply_limit(text, std::max(*request.max_tokens, seam.given + 1) - seam.given);
}

std::string closing_events(const Continuable& request, const Transcript& so_far) {
  if (!request.asks_for_usage || so_far.has_usage) return "data: [DONE]\n\n";
  const std::uint32_t prompt = so_far.prompt_tokens.value_or(request.guessed_prompt_tokens);
  const Json chunk = {
      {"id", so_far.id},
      {"object", request.api == Api::chat ? "chat.completion.chunk" : "text_completion"},
      {"created", so_far.created},
      {"model", so_far.model},
      {"choices", Json::array()},
      {"usage",
       {{"prompt_tokens", prompt}, {"completion_tokens", so_far.tokens}, {"total_tokens", prompt + so_far.tokens}}}};
  return "data: " + to_text(chunk) + "\n\ndata: [DONE]\n\n";
}

}  // namespace kvroute
