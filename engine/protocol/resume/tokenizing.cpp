#include "engine/protocol/resume/tokenizing.hpp"
#include "engine/protocol/billing_block.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "engine/protocol/json_body.hpp"
#include "engine/protocol/json_text.hpp"
#include "engine/protocol/rewrite.hpp"

namespace kvroute {
namespace {

Json parse_body(std::string_view body) { return parse_json(body, RepeatedKeys::last_wins, kMaxBodyDepth); }

const Json& list_or_none(const Json& value) {
  static const Json kNone = Json::array();
  return value.is_array() ? value : kNone;
}

std::string joined_text(const Json& content, std::string_view between, std::string_view left_out = {}) {
  const auto is_kept = [&](const std::string& text) { return left_out.empty() || !text.starts_with(left_out); };
  if (content.is_string()) return is_kept(content.get<std::string>()) ? content.get<std::string>() : "";
  std::vector<std::string> texts;
  for (const Json& block : list_or_none(content)) {
    if (text_at(block, "type") == "text" && is_kept(text_at(block, "text"))) texts.push_back(text_at(block, "text"));
  }
  return fmt::format("{}", fmt::join(texts, between));
}

std::string system_text(const Json& content) { return joined_text(content, "", kBillingPrefix); }

// Each result of a tool is a message of its own, ahead of the text that came with it.
void add_message(Json& chat, const Json& message) {
  Json out = {{"role", text_at(message, "role")}}, parts = Json::array();
  const Json& content = member(message, "content");
  for (const Json& block : list_or_none(content)) {
    const std::string type = text_at(block, "type");
    if (type == "text" && !text_at(block, "text").empty()) {
      parts.push_back({{"type", "text"}, {"text", text_at(block, "text")}});
    } else if (type == "thinking") {
      out["reasoning"] = text_at(out, "reasoning") + text_at(block, "thinking");
    } else if (type == "tool_use") {
      const Json function = {{"name", text_at(block, "name")}, {"arguments", to_text(member(block, "input"))}};
      out["tool_calls"].push_back({{"id", text_at(block, "id")}, {"type", "function"}, {"function", function}});
    } else if (type == "tool_result") {
      chat.push_back({{"role", "tool"},
                      {"tool_call_id", text_at(block, "tool_use_id")},
                      {"content", joined_text(member(block, "content"), "\n")}});
    }
  }
  if (content.is_string()) out["content"] = content;
  if (!parts.empty()) out["content"] = parts.size() == 1 ? parts[0]["text"] : parts;
  if (out.contains("content") || out["role"] != "user") chat.push_back(std::move(out));
}

Json as_chat(const Json& request, bool merges_system) {
  std::string system = system_text(member(request, "system"));
  Json chat = Json::array();
  for (const Json& message : list_or_none(member(request, "messages"))) {
    if (text_at(message, "role") != "system") {
      add_message(chat, message);
    } else if (const std::string text = system_text(member(message, "content")); merges_system) {
      system += text;
    } else if (!text.empty()) {
      chat.push_back({{"role", "system"}, {"content", text}});
    }
  }
  if (!system.empty()) chat.insert(chat.begin(), Json{{"role", "system"}, {"content", system}});
  return chat;
}

Json as_functions(const Json& tools) {
  Json functions;
  for (const Json& tool : list_or_none(tools)) {
    const Json function = {{"name", member(tool, "name")},
                           {"description", member(tool, "description")},
                           {"parameters", member(tool, "input_schema")},
                           {"strict", member(tool, "strict")},
                           {"defer_loading", member(tool, "defer_loading")}};
    functions.push_back({{"type", "function"}, {"function", function}});
  }
  return functions;
}

// vLLM tells the template of the effort, under whichever name the request has it.
Json template_options_of(const Json& request) {
  std::string effort = text_at(request, "reasoning_effort");
  for (const char* key : {"output_config", "reasoning"}) effort += text_at(member(request, key), "effort");
  if (text_at(member(request, "thinking"), "type") == "disabled") effort = "none";
  Json options = Json::object();
  if (!effort.empty()) options = {{"reasoning_effort", effort}, {"enable_thinking", effort != "none"}};
  const Json& own = member(request, "chat_template_kwargs");
  return own.is_object() ? merged(std::move(options), own) : options;
}

}  // namespace

Tokenizing::Tokenizing(std::string_view body) : body_(body) {
  Json request = Json::object();
  for (const JsonMember& each : members_of(body)) {
    if (is_among(each.key,
                 {"model", "reasoning_effort", "output_config", "reasoning", "thinking", "chat_template_kwargs"}))
      request[each.key] = parse_body(each.value);
  }
  model_ = to_text(member(request, "model"));
  template_options_ = to_text(template_options_of(request));
}

std::string Tokenizing::with_model(std::string_view members) const {
  return fmt::format(R"({{"model":{},"chat_template_kwargs":{},{}}})", model_, template_options_, members);
}

std::string Tokenizing::of_text(std::string_view text) const {
  return fmt::format(R"({{"model":{},"add_special_tokens":false,"prompt":{}}})", model_, json_string(text));
}

std::string Tokenizing::of_ids(const TokenIds& ids) const {
  return fmt::format(R"({{"model":{},"tokens":[{}]}})", model_, fmt::join(ids, ","));
}

std::string Tokenizing::of_question() const { return with_model(R"("messages":[{"role":"user","content":"Hi"}])"); }

std::string Tokenizing::of_answer(std::string_view reasoning, std::string_view text) const {
  return with_model(fmt::format(R"("add_generation_prompt":false,"messages":[{{"role":"user","content":"Hi"}},)"
                                R"({{"role":"assistant","reasoning":{0},"reasoning_content":{0},"content":{1}}}])",
                                json_string(reasoning), json_string(text)));
}

std::vector<std::string> Tokenizing::of_messages() const {
  const Json request = parse_body(body_);
  const std::string tools = to_text(as_functions(member(request, "tools")));
  std::vector<std::string> bodies;
  for (const bool merges_system : {false, true})
    bodies.push_back(with_model(R"("tools":)" + tools + R"(,"messages":)" + to_text(as_chat(request, merges_system))));
  if (bodies.front() == bodies.back()) bodies.pop_back();
  return bodies;
}

std::string Tokenizing::of_responses(const TokenIds& prompt) const {
  using enum MemberEdit::Kind;
  std::vector<MemberEdit> edits = {{set, "stream", "false"},
                                   {set, "store", "false"},
                                   {set, "max_output_tokens", "1"},
                                   {set, "enable_response_messages", "true"}};
  if (!prompt.empty())
    edits.push_back({set, "kv_transfer_params", fmt::format(R"({{"prompt_token_ids":[{}]}})", fmt::join(prompt, ","))});
  return edit_members(body_, edits);
}

TokenIds ids_in(std::string_view answer) {
  const std::string text(answer);
  const JsonBody json(text);
  if (json.error()) return {};
  TokenIds ids;
  for_each_item(either(json.root()["tokens"], json.root()["input_messages"].at(0)["tokens"]),
                [&](const JsonValue& id) { ids.push_back(count_of(id).value_or(0)); });
  return ids;
}

std::string text_in(std::string_view answer) { return text_at(try_parse_json(answer), "prompt"); }

}  // namespace kvroute
