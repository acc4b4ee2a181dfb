// SGLang's own route, /generate.
#include "engine/protocol/dialect.hpp"

namespace kvroute {
namespace {

class GenerateDialect final : public Dialect {
 public:
  // Media replace placeholders anywhere in the text, so they are taken to come first: other media then match nothing.
  void write_prompt(const JsonValue& body, PromptWriter& out) const override {
    for (const char* key : {"image_data", "video_data", "audio_data", "input_embeds"}) {
      const JsonValue media = body[key];
      for_each_item(media, [&](const JsonValue& item) { out.media(item); });
      if (is_given(media) && !media.is_array()) out.media(media);
    }
    if (is_given(body["session_params"])) out.mark_unseen();
    out.raw_prompt(either(body["input_ids"], either(body["text"], body["prompt"])));
  }

  EventKind kind_of(std::string_view type, const JsonValue& /*event*/) const override {
    return type.empty() ? EventKind::token : EventKind::no_token;
  }

  std::optional<JsonValue> error_in(std::string_view type, const JsonValue& event) const override {
    // An abort without a status is one that the client asked for.
    const JsonValue finish = event["meta_info"]["finish_reason"];
    if (text_of(finish["type"]) == "abort" && is_given(finish["status_code"])) return finish;
    return Dialect::error_in(type, event);
  }

  void read_facts(const JsonValue& reply, ReplyFacts& facts) const override {
    const JsonValue meta = reply["meta_info"];
    if (!meta.is_object()) return Dialect::read_facts(reply, facts);
    facts.weights_version = text_of(meta["weight_version"]);
    facts.usage.prompt_tokens = count_of(meta["prompt_tokens"]);
    facts.usage.cached_tokens = count_of(meta["cached_tokens"]);
    facts.usage.output_tokens = count_of(meta["completion_tokens"]);
  }
};

}  // namespace

const Dialect& generate_dialect() {
  static const GenerateDialect dialect;
  return dialect;
}

}  // namespace kvroute
