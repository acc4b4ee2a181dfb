// Every route that has no dialect of its own: embeddings, reranking, audio and the operator's. The prompt is guessed
// from the usual keys, which is enough to route by, and too little to learn from.
#include "base/text.hpp"
#include "engine/protocol/content_parts.hpp"
#include "engine/protocol/dialect.hpp"

namespace kvroute {
namespace {

// vLLM writes a `duration` as a string.
std::optional<double> audio_seconds_in(const JsonValue& value) {
  constexpr double kMostSeconds = 1e7;
  double seconds = 0;
  if (value.get(seconds) != simdjson::SUCCESS) seconds = parse_number(text_of(value)).value_or(0);
  return seconds > 0 && seconds < kMostSeconds ? std::optional(seconds) : std::nullopt;
}

class OtherDialect final : public Dialect {
 public:
  void write_prompt(const JsonValue& body, PromptWriter& out) const override {
    out.mark_unseen();
    if (is_given(body["messages"])) return chat_dialect().write_prompt(body, out);
    for (const char* key : {"instructions", "prompt", "input", "input_ids", "token_ids", "text", "content", "query",
                            "documents", "text_1", "text_2", "input_prefix", "input_suffix"}) {
      const JsonValue value = body[key];
      if (value.is_object() || value.at(0).is_object()) {
        write_content(value, out);
      } else {
        out.raw_prompt(value);
      }
    }
  }

  void read_facts(const JsonValue& reply, ReplyFacts& facts) const override {
    generate_dialect().read_facts(reply, facts);
    const JsonValue usage = either(reply["usage"], reply["meta"]["billed_units"]);
    if (!facts.usage.output_tokens) facts.usage.output_tokens = count_of(usage["output_tokens"]);
    if (!facts.usage.prompt_tokens)
      facts.usage.prompt_tokens = count_of(either(usage["input_tokens"], usage["total_tokens"]));
    if (const std::optional<double> seconds = audio_seconds_in(either(usage["seconds"], reply["duration"])))
      facts.audio_s = seconds;
    facts.object_ids.clear();
    for (const char* key : {"id", "output_file_id", "error_file_id"}) {
      if (const std::string_view id = text_of(reply[key]); !id.empty()) facts.object_ids.emplace_back(id);
    }
  }

  EventKind kind_of(std::string_view type, const JsonValue& event) const override {
    return is_given(event["choices"]) ? chat_dialect().kind_of(type, event) : EventKind::token;
  }
};

}  // namespace

const Dialect& other_dialect() {
  static const OtherDialect dialect;
  return dialect;
}

}  // namespace kvroute
