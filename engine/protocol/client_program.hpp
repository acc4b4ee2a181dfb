// The coding agents recover from an error only if it is worded in their own way. tests/agents holds each of these
// against the real program.
#pragma once

#include "engine/protocol/api_error.hpp"
#include "engine/protocol/reply_facts.hpp"

namespace kvroute {

enum class ClientProgram : std::uint8_t { other, claude_code, codex, opencode };

ClientProgram program_of(const http::Headers& headers);

// What keeps a silent stream of this API alive for the client that has sent these headers. Empty for a comment.
std::string_view keep_alive_event(Api api, const http::Headers& headers);

inline constexpr std::string_view kTooLongCode = "context_length_exceeded";

// For a request that a worker has refused as too long with this message: the error on which the program compacts.
ApiError too_long_error(ClientProgram program, std::string_view message);
// Whether the program must get this error as an event of its stream, even where a status could still be sent.
bool needs_event(ClientProgram program, const ApiError& error);

// Claude Code ignores a last `input_tokens` of 0, which vLLM gives for a prompt of whole blocks. It would then count
// the prompt twice, and compact too soon. If this is such an event, the result has one token moved there from the
// cache's.
std::optional<std::string> with_some_input(std::string_view event);

// The end of a stream that has had its status.
struct LateError {
  std::string events;
  bool is_cut_off = false;  // The HTTP message gets no end.
};
// `seen` has the id and the count of the events that the client has had.
LateError late_error(ClientProgram program, Api api, ApiError error, const ReplyFacts& seen);

}  // namespace kvroute
