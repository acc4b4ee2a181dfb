// The interface that each file in dialects/ implements, for this folder alone.
#pragma once

#include "engine/protocol/prompt_writer.hpp"
#include "engine/protocol/reply_facts.hpp"

namespace kvroute {

enum class EventKind {
  no_token,  // It opens the stream or keeps it alive, and may come before the prefill has begun.
  token,     // Whatever a dialect does not know counts as this, so that it is never held back.
  end,
};

// All that the router knows of one API. The defaults are OpenAI's.
class Dialect {
 public:
  virtual ~Dialect() = default;

  // Writes what an engine renders of a request's body.
  virtual void write_prompt(const JsonValue& body, PromptWriter& out) const = 0;

  // `type` is the event's name, or else its data's `type`. It is not asked about an error.
  virtual EventKind kind_of(std::string_view type, const JsonValue& event) const = 0;
  // The description of the error that an event reports, if it reports one.
  virtual std::optional<JsonValue> error_in(std::string_view type, const JsonValue& event) const;
  // Whether a stream has failed if it stops without its end event. Some servers never send [DONE].
  virtual bool needs_end_event() const { return false; }
  // Takes what an event, or a whole reply, says of usage and ids.
  virtual void read_facts(const JsonValue& reply, ReplyFacts& facts) const;

  virtual std::string error_body(const ApiError& error) const;
  // What ends a stream that has broken.
  virtual std::string error_events(const ApiError& error, const ReplyFacts& facts) const;

 protected:
  // vLLM's `metrics` and llama.cpp's `timings`, which they add to the replies of several APIs.
  static void read_engine_timings(const JsonValue& reply, Usage& usage);
};

// Whether a CacheRoute Proxy's report on a request says that it could not fetch the knowledge.
inline bool blames_kdn(const JsonValue& report) { return text_of(report["error"]).starts_with("prepare_failed"); }

// About the fewest tokens that an event with some can hold, in any API.
std::uint32_t tokens_in(const JsonValue& event);

const Dialect& dialect_of(Api api);

const Dialect& chat_dialect();
const Dialect& completions_dialect();
const Dialect& responses_dialect();
const Dialect& messages_dialect();
const Dialect& generate_dialect();
const Dialect& other_dialect();

}  // namespace kvroute
