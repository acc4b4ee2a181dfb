// OpenAI's Chat Completions: /v1/chat/completions.
#include "engine/protocol/content_parts.hpp"
#include "engine/protocol/dialect.hpp"

namespace kvroute {
namespace {

void write_message(const JsonValue& message, PromptWriter& out) {
  if (message.is_array()) {  // One conversation of vLLM's batch route.
    out.mark_unseen();
    for_each_item(message, [&](const JsonValue& each) { write_message(each, out); });
    return;
  }
  out.begin_message(text_of(message["role"]));
  out.text(message["name"]);
  out.text(either(message["reasoning"], message["reasoning_content"]));
  write_content(message.is_object() ? message["content"] : message, out);
  for_each_item(message["tool_calls"], [&](const JsonValue& call) {
    const JsonValue function = either(call["function"], call["custom"]);
    out.tool_call(function["name"], either(function["arguments"], function["input"]));
  });
  if (const JsonValue call = message["function_call"]; is_given(call)) out.tool_call(call["name"], call["arguments"]);
  out.end_message();
}

// A role, with or without an empty content, is all that an opening chunk has.
bool has_output(const JsonValue& choice) {
  const JsonValue delta = choice["delta"];
  if (!delta.is_object() || !text_of(choice["finish_reason"]).empty()) return true;
  const simdjson::dom::object members = delta.get_object().value_unsafe();
  for (const auto [key, value] : members) {
    if (key != "role" && !is_empty(value)) return true;
  }
  return false;
}

class ChatDialect final : public Dialect {
 public:
  void write_prompt(const JsonValue& body, PromptWriter& out) const override {
    for (const char* key : {"reasoning_effort", "chat_template_kwargs", "chat_template", "mm_processor_kwargs"})
      out.option(key, body[key]);
    out.tools(either(body["tools"], body["functions"]));
    if (const JsonValue documents = body["documents"]; is_given(documents)) {
      out.mark_unseen();  // Only templates for retrieval render them.
      out.text(documents);
    }
    for_each_item(body["messages"], [&](const JsonValue& message) { write_message(message, out); });
    if (!is_given(body["messages"])) out.raw_prompt(body["prompt"]);  // CacheRoute's clients may send that here.
  }

  void read_facts(const JsonValue& reply, ReplyFacts& facts) const override {
    Dialect::read_facts(reply, facts);
    if (text_of(reply["choices"].at(0)["finish_reason"]) == "tool_calls") facts.usage.ending = Ending::tool_call;
  }

  EventKind kind_of(std::string_view type, const JsonValue& event) const override {
    const JsonValue choices = event["choices"];
    // A named event is a server's own addition, such as a ping.
    if (!choices.is_array()) return type.empty() ? EventKind::token : EventKind::no_token;
    bool any = false;
    for_each_item(choices, [&](const JsonValue& choice) { any = any || has_output(choice); });
    return any ? EventKind::token : EventKind::no_token;
  }
};

}  // namespace

const Dialect& chat_dialect() {
  static const ChatDialect dialect;
  return dialect;
}

}  // namespace kvroute
