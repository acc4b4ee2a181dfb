#include "engine/protocol/client_program.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "engine/protocol/dialect.hpp"

namespace kvroute {

ClientProgram program_of(const http::Headers& headers) {
  const std::string_view agent = headers.find("user-agent").value_or("");
  if (starts_ignoring_case(agent, "claude-cli/")) return ClientProgram::claude_code;
  if (starts_ignoring_case(agent, "codex")) return ClientProgram::codex;
  return starts_ignoring_case(agent, "opencode/") ? ClientProgram::opencode : ClientProgram::other;
}

// Codex takes no comment for a sign of life. OpenAI's libraries do, and refuse any event ahead of response.created.
std::string_view keep_alive_event(Api api, const http::Headers& headers) {
  if (api == Api::messages) return "event: ping\ndata: {\"type\":\"ping\"}\n\n";
  if (api != Api::responses || headers.find("x-stainless-lang")) return "";
  return "event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n";
}

ApiError too_long_error(ClientProgram program, std::string_view message) {
  return {400, kTooLongCode,
          fmt::format("{}{}", program == ClientProgram::claude_code ? "prompt is too long: " : "", message)};
}

bool needs_event(ClientProgram program, const ApiError& error) {
  return program == ClientProgram::codex && error.code == kTooLongCode;
}

std::optional<std::string> with_some_input(std::string_view event) {
  constexpr std::string_view kStart = "event: message_delta\ndata: ";
  constexpr const char* kCreated = "cache_creation_input_tokens";
  if (!event.starts_with(kStart)) return std::nullopt;
  Json data = try_parse_json(event.substr(kStart.size()));
  const Json& usage = member(data, "usage");
  const Json& created = member(usage, kCreated);
  if (member(usage, "input_tokens") != 0 || !created.is_number_unsigned() || created == 0) return std::nullopt;
  data["usage"].update({{"input_tokens", 1}, {kCreated, created.get<std::uint64_t>() - 1}});
  return fmt::format("{}{}\n\n", kStart, to_text(data));
}

LateError late_error(ClientProgram program, Api api, ApiError error, const ReplyFacts& seen) {
  // After any error event Claude Code soon stops streaming, and then no keep-alive can reach it. After a connection
  // that is lost, it backs off and streams again, as it does after the status.
  if (program == ClientProgram::claude_code && (error.status == 429 || error.status >= 500))
    return {fmt::format(": {}\n\n", printable(error.message)), true};
  // Of an event, opencode reads nothing but the message.
  if (program == ClientProgram::opencode && api == Api::chat && error.code == kTooLongCode)
    error.message = fmt::format(R"({{"type":"error","error":{{"code":"{}","message":{}}}}})", error.code,
                                json_string(error.message));
  // Codex takes these words for a Retry-After.
  if (api == Api::responses && error.status == 429)
    error.message +=
        fmt::format(" Try again in {}s.", std::chrono::ceil<std::chrono::seconds>(error.retry_after).count());
  return {dialect_of(api).error_events(error, seen)};
}

}  // namespace kvroute
