#pragma once

#include "engine/protocol/json_body.hpp"
#include "engine/protocol/long_texts.hpp"
#include "engine/protocol/response_histories.hpp"

namespace kvroute {

// Stands in for a chat template. A dialect writes here what an engine would render, in that order, and this hashes it
// into chained blocks of about the size that it has in the engine. Escapes, spacing and the order of keys make no
// difference. All values are from `texts.rest()`, and absent ones are skipped.
class PromptWriter {
 public:
  // `parent` is the history that the request continues, if this router has it.
  PromptWriter(LongTexts& texts, std::uint64_t seed, std::uint32_t block_bytes, const History* parent = nullptr);

  // A setting that changes how all of the prompt is rendered, or which cache it uses. It must come before any content.
  void option(std::string_view name, const JsonValue& value);
  // The tools are written after the leading system messages, where the templates of Qwen and gpt-oss have them.
  void tools(const JsonValue& list) { tools_ = list; }
  // Writes them now, if that has not been done.
  void end_preamble();
  // Puts the history that the request continues behind the preamble.
  void history();

  void begin_message(std::string_view role);
  void end_message();
  void tool_call(const JsonValue& name, const JsonValue& arguments);

  // A string as it is, and anything else as a template prints JSON.
  void text(const JsonValue& value);
  bool starts_with(const JsonValue& value, std::string_view start) {
    return texts_.normalise_escapes(text_of(value)).starts_with(start);
  }
  // An image or a sound: known by its content, and of one size whatever its file's.
  void media(const JsonValue& part);
  // Text or token ids that no template touches, or a batch of either.
  void raw_prompt(const JsonValue& prompt);
  // The engine will read something here that the request does not show.
  void mark_unseen() { prompt_.is_partly_unseen = true; }

  Prompt finish();
  // It is known once the conversation has begun.
  Preamble preamble() const { return preamble_.value_or(Preamble()); }

 private:
  // Most pieces are a few bytes, and end no block.
  void write(std::string_view bytes) {
    prompt_.size += bytes.size();
    if (filled_ + bytes.size() >= block_.size()) return write_across_blocks(bytes);
    std::ranges::copy(bytes, block_.data() + filled_);
    filled_ += bytes.size();
  }
  void write_across_blocks(std::string_view bytes);
  std::string_view partial_block() const { return {block_.data(), filled_}; }
  void write_json(simdjson::dom::element value, bool is_block);
  void write_placeholder(std::uint64_t digest, std::uint64_t bytes);
  void end_block(std::string_view bytes);
  void note_boundary();
  std::uint64_t digest() const { return hash64(partial_block(), chain_); }
  std::uint64_t digest_of(const JsonValue& value);

  LongTexts& texts_;
  const History* parent_;
  Prompt prompt_;
  std::uint64_t chain_;
  std::string block_;  // The one that is being filled.
  std::size_t filled_ = 0;
  JsonValue tools_{simdjson::NO_SUCH_FIELD};
  std::optional<Preamble> preamble_;
  std::optional<std::uint64_t> opening_;
  bool in_user_message_ = false;
  std::vector<simdjson::dom::key_value_pair> members_;  // A stack, of the objects that are being written.
};

}  // namespace kvroute
