// OpenAI's text completions, /v1/completions, and llama.cpp's /completion.
#include "engine/protocol/dialect.hpp"

namespace kvroute {
namespace {

class CompletionsDialect final : public Dialect {
 public:
  void write_prompt(const JsonValue& body, PromptWriter& out) const override {
    const JsonValue prompt = body["prompt"];
    out.option("prompt_embeds", body["prompt_embeds"]);
    out.option("multimodal_data", prompt["multimodal_data"]);
    if (is_given(body["prompt_embeds"]) || is_given(body["suffix"]) || prompt.is_object()) out.mark_unseen();
    out.raw_prompt(either(prompt["prompt_string"], prompt));
  }

  EventKind kind_of(std::string_view type, const JsonValue& event) const override {
    const JsonValue choices = event["choices"];
    if (!choices.is_array()) {
      const bool is_progress = is_given(event["prompt_progress"]) && text_of(event["content"]).empty();
      return type.empty() && !is_progress ? EventKind::token : EventKind::no_token;
    }
    bool any = false;
    for_each_item(choices, [&](const JsonValue& choice) {
      any = any || !choice["text"].is_string() || !text_of(choice["text"]).empty() || is_given(choice["finish_reason"]);
    });
    return any ? EventKind::token : EventKind::no_token;
  }
};

}  // namespace

const Dialect& completions_dialect() {
  static const CompletionsDialect dialect;
  return dialect;
}

}  // namespace kvroute
