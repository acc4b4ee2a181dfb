// Anthropic's Messages API: /v1/messages.
#include <fmt/core.h>

#include "base/json.hpp"
#include "engine/protocol/billing_block.hpp"
#include "engine/protocol/content_parts.hpp"
#include "engine/protocol/dialect.hpp"

namespace kvroute {
namespace {

bool write_block(std::string_view type, const JsonValue& block, PromptWriter& out) {
  if (type == "tool_use" || type == "server_tool_use") {
    out.tool_call(block["name"], block["input"]);
  } else if (type == "tool_result" || type == "search_result") {
    write_content(block["content"], out, write_block);
  } else if (type == "document" && is_among(text_of(block["source"]["type"]), {"text", "content"})) {
    out.mark_unseen();  // Not every engine renders one.
    write_content(either(block["source"]["content"], block["source"]["data"]), out, write_block);
  } else {
    return type == "redacted_thinking";
  }
  return true;
}

void write_system(const JsonValue& system, PromptWriter& out) {
  if (!is_given(system)) return;
  out.begin_message("system");
  if (!system.is_array()) write_content(system, out);
  for_each_item(system, [&](const JsonValue& block) {
    if (!out.starts_with(block["text"], kBillingPrefix)) write_content(block, out);
  });
  out.end_message();
}

const char* error_type(unsigned status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    case 504:
      return "timeout_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

class MessagesDialect final : public Dialect {
 public:
  void write_prompt(const JsonValue& body, PromptWriter& out) const override {
    out.option("reasoning_effort", body["output_config"]["effort"]);
    out.option("chat_template_kwargs", body["chat_template_kwargs"]);
    out.option("thinking", body["thinking"]["type"]);
    out.tools(body["tools"]);
    write_system(body["system"], out);
    for_each_item(body["messages"], [&](const JsonValue& message) {
      const std::string_view role = text_of(message["role"]);
      if (role == "system") return write_system(message["content"], out);
      out.begin_message(role);
      write_content(message["content"], out, write_block);
      out.end_message();
    });
  }

  EventKind kind_of(std::string_view type, const JsonValue& event) const override {
    if (type == "message_stop") return EventKind::end;
    if (type == "content_block_start") {
      const JsonValue block = event["content_block"];
      const bool is_empty = is_among(text_of(block["type"]), {"text", "thinking"}) &&
                            text_of(either(block["text"], block["thinking"])).empty();
      return is_empty ? EventKind::no_token : EventKind::token;
    }
    return is_among(type, {"message_start", "ping"}) ? EventKind::no_token : EventKind::token;
  }

  bool needs_end_event() const override { return true; }

  // `input_tokens` leaves out whatever the two cache counts beside it cover. vLLM sends those at the end of a stream,
  // and SGLang and llama.cpp at its start.
  void read_facts(const JsonValue& reply, ReplyFacts& facts) const override {
    const JsonValue counts = either(reply["usage"], reply["message"]["usage"]);
    Usage& usage = facts.usage;
    const std::uint64_t input = count_of(counts["input_tokens"]).value_or(0);
    const std::optional<std::uint32_t> read = count_of(counts["cache_read_input_tokens"]);
    const std::uint64_t whole = input + read.value_or(0) + count_of(counts["cache_creation_input_tokens"]).value_or(0);
    if (whole != 0 && whole <= INT32_MAX && whole >= usage.prompt_tokens.value_or(0)) {
      usage.prompt_tokens = whole;
      if (read) usage.cached_tokens = read;
    }
    if (const std::optional<std::uint32_t> output = count_of(counts["output_tokens"])) usage.output_tokens = output;
    const std::string_view reason = text_of(either(reply["delta"], reply)["stop_reason"]);
    if (reason == "tool_use") usage.ending = Ending::tool_call;
    if (reason == "abort") facts.cut = Cut::aborted;
    const std::string_view type = text_of(reply["type"]);
    if (reason.empty() && (type == "message" || (type == "message_delta" && reply["delta"].is_object())))
      facts.cut = Cut::unexplained;
    read_engine_timings(reply, usage);
  }

  std::string error_body(const ApiError& error) const override {
    return fmt::format(R"({{"type":"error","error":{{"type":"{}","message":{},"param":{},"code":"{}"}}}})",
                       error_type(error.status), json_string(error.message),
                       error.param.empty() ? "null" : json_string(error.param), error.code);
  }

  std::string error_events(const ApiError& error, const ReplyFacts& /*facts*/) const override {
    return "event: error\ndata: " + error_body(error) + "\n\n";
  }
};

}  // namespace

const Dialect& messages_dialect() {
  static const MessagesDialect dialect;
  return dialect;
}

}  // namespace kvroute
