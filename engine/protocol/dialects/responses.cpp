// OpenAI's Responses API: /v1/responses.
#include <fmt/core.h>

#include "base/json.hpp"
#include "engine/protocol/client_program.hpp"
#include "engine/protocol/content_parts.hpp"
#include "engine/protocol/dialect.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxIdBytes = 4096;

void write_input_message(std::string_view role, const JsonValue& content, PromptWriter& out) {
  out.begin_message(role);
  write_content(content, out);
  out.end_message();
}

void write_item(const JsonValue& item, PromptWriter& out) {
  const std::string_view type = text_of(item["type"]);
  if (const std::string_view role = text_of(item["role"]); !role.empty()) {
    write_input_message(role, item["content"], out);
  } else if (type == "function_call" || type == "custom_tool_call") {
    out.begin_message("assistant");
    out.tool_call(item["name"], either(item["arguments"], item["input"]));
    out.end_message();
  } else if (type.ends_with("_call_output")) {
    write_input_message("tool", item["output"], out);
  } else if (type == "reasoning") {
    if (is_given(item["encrypted_content"])) out.mark_unseen();
    write_input_message("assistant", is_given(item["content"].at(0)) ? item["content"] : item["summary"], out);
  } else {
    // A reference to a stored item, or a call of one of the server's own tools.
    out.mark_unseen();
    out.begin_message(type);
    if (type == "item_reference") out.text(item["id"]);
    write_content(item, out);
    out.end_message();
  }
}

// Codex chooses by this whether to compact, to give up, to wait or to try again.
std::string_view failure_code(const ApiError& error) {
  if (error.code == kTooLongCode) return error.code;
  if (error.status == 429) return "rate_limit_exceeded";
  return error.status < 500 ? "invalid_prompt" : "server_error";
}

class ResponsesDialect final : public Dialect {
 public:
  void write_prompt(const JsonValue& body, PromptWriter& out) const override {
    out.option("reasoning_effort", body["reasoning"]["effort"]);
    for (const char* key : {"chat_template_kwargs", "mm_processor_kwargs"}) out.option(key, body[key]);
    // Each names something that the server has stored, and renders.
    for (const char* key : {"conversation", "prompt", "previous_input_messages"}) {
      out.option(key, body[key]);
      if (is_given(body[key])) out.mark_unseen();
    }
    if (has_server_tools(body["tools"])) out.mark_unseen();
    out.tools(body["tools"]);
    if (!text_of(body["instructions"]).empty()) write_input_message("system", body["instructions"], out);
    if (!text_of(body["previous_response_id"]).empty()) out.history();
    const JsonValue input = body["input"];
    if (input.is_string()) write_input_message("user", input, out);
    const bool is_stored = !body["store"].is_bool() || body["store"].get_bool().value_unsafe();
    for_each_item(input, [&](const JsonValue& item) {
      // A follow-up keeps a developer's message, unlike system text, so it belongs to the history.
      if (is_stored && text_of(item["role"]) == "developer") out.end_preamble();
      write_item(item, out);
    });
  }

  EventKind kind_of(std::string_view type, const JsonValue& event) const override {
    if (is_among(type, {"response.completed", "response.incomplete", "response.cancelled"})) return EventKind::end;
    const bool opens_text = type.ends_with("_part.added") || (type == "response.output_item.added" &&
                                                              !text_of(event["item"]["type"]).ends_with("_call"));
    const bool opens_stream =
        is_among(type, {"response.created", "response.queued", "response.in_progress", "keepalive", "ping"});
    return opens_text || opens_stream ? EventKind::no_token : EventKind::token;
  }

  std::optional<JsonValue> error_in(std::string_view type, const JsonValue& event) const override {
    if (type == "response.failed") return either(event["response"]["error"], event);
    return Dialect::error_in(type == "response.error" ? "error" : type, event);
  }

  bool needs_end_event() const override { return true; }

  void read_facts(const JsonValue& reply, ReplyFacts& facts) const override {
    if (const std::optional<std::uint32_t> sequence = count_of(reply["sequence_number"]))
      facts.next_sequence = *sequence + 1;
    const JsonValue response = either(reply["response"], reply);
    if (facts.response_id.empty()) facts.response_id = text_of(response["id"]).substr(0, kMaxIdBytes);
    if (const JsonValue usage = response["usage"]; usage.is_object()) {
      facts.usage.prompt_tokens = count_of(usage["input_tokens"]);
      facts.usage.cached_tokens = count_of(usage["input_tokens_details"]["cached_tokens"]);
      facts.usage.output_tokens = count_of(usage["output_tokens"]);
    }
    const std::string_view status = text_of(response["status"]);
    const bool is_sglangs_abort = status == "failed" && text_of(response["error"]["message"]) == "Aborted";
    if (status == "cancelled" || is_sglangs_abort || text_of(response["incomplete_details"]["reason"]) == "abort")
      facts.cut = Cut::aborted;
    if (text_of(reply["item"]["type"]).ends_with("_call")) facts.usage.ending = Ending::tool_call;
    read_engine_timings(response, facts.usage);
    read_engine_timings(reply, facts.usage);
  }

  // OpenAI's libraries raise on the first event. Codex ignores that one, and acts on the second.
  std::string error_events(const ApiError& error, const ReplyFacts& facts) const override {
    return fmt::format(
        "event: error\n"
        R"(data: {{"type":"error","code":"{0}","message":{1},"param":null,"sequence_number":{2},{3})"
        "\n\nevent: response.failed\n"
        R"(data: {{"type":"response.failed","sequence_number":{4},"response":{{"id":{5},"object":"response",)"
        R"("status":"failed","output":[],"error":{{"code":"{6}","message":{1}}}}}}})"
        "\n\n",
        error.code, json_string(error.message), facts.next_sequence, error_body(error).substr(1),
        facts.next_sequence + 1, json_string(facts.response_id), failure_code(error));
  }
};

}  // namespace

const Dialect& responses_dialect() {
  static const ResponsesDialect dialect;
  return dialect;
}

}  // namespace kvroute
