// A part of a stream of the Messages API.
#include <fmt/core.h>

#include "base/hash.hpp"
#include "engine/protocol/resume/block_part.hpp"

namespace kvroute {
namespace {

constexpr std::array kPromptCounts = {"cache_creation_input_tokens", "cache_read_input_tokens", "input_tokens"};

const char* block_type(Channel channel) { return channel == Channel::text ? "text" : "thinking"; }

class MessagesPart final : public BlockPart {
 public:
  using BlockPart::BlockPart;

 private:
  Meaning meaning_of(const StreamEvent& event) override {
    using enum Meaning::Kind;
    if (event.type == "content_block_delta") {
      const JsonValue delta = event.root["delta"];
      const std::string_view type = text_of(delta["type"]);
      if (type == "text_delta") return {words, Channel::text, text_of(delta["text"])};
      if (type == "thinking_delta") return {words, Channel::reasoning, text_of(delta["thinking"])};
      return {type == "signature_delta" ? frame : foreign};
    }
    if (event.type == "content_block_start") {
      const JsonValue block = event.root["content_block"];
      const std::string_view type = text_of(block["type"]);
      if (type == "tool_use") return {call};
      if (!is_among(type, {"text", "thinking"}) || !text_of(block[type]).empty()) return {foreign};
      return {start, type == "text" ? Channel::text : Channel::reasoning};
    }
    if (event.type == "message_start") return read_start(event.root["message"]);
    if (event.type == "content_block_stop") return {frame};
    if (event.type == "ping") return {keep_alive};
    if (!is_among(event.type, {"message_delta", "message_stop"})) return {foreign};
    return {.kind = end, .written = count_of(event.root["usage"]["output_tokens"])};
  }

  Meaning read_start(const JsonValue& message) {
    std::uint32_t tokens = 0;
    for (const char* key : kPromptCounts) tokens += count_of(message["usage"][key]).value_or(0);
    take_prompt_size(tokens != 0 ? std::optional(tokens) : std::nullopt);
    if (is_first()) so_far().id = text_of(message["id"]);
    return {Meaning::Kind::opening};
  }

  const char* index_key() const override { return "index"; }

  void write_start(std::string& out, Channel channel) override {
    const Json block = {{"type", block_type(channel)}, {block_type(channel), ""}};
    append_event(out, {{"type", "content_block_start"}, {"index", so_far().block}, {"content_block", block}});
  }

  void write_delta(std::string& out, const std::string& name, std::string_view value) {
    const Json delta = {{"type", name + "_delta"}, {name, value}};
    append_event(out, {{"type", "content_block_delta"}, {"index", so_far().block}, {"delta", delta}});
  }

  void write_words(std::string& out, Channel channel, std::string_view words) override {
    write_delta(out, block_type(channel), words);
  }

  // Clients want a signature. The engines make theirs up too, and check none.
  void write_stop(std::string& out, Channel channel, bool /*is_cut_short*/) override {
    if (channel == Channel::reasoning) write_delta(out, "signature", fmt::format("{:032x}", hash64(so_far().id)));
    append_event(out, {{"type", "content_block_stop"}, {"index", so_far().block}});
  }

  void write_other(std::string& out, Json& event) override {
    if (member(event, "usage").is_object()) mend_counts(event["usage"]);
    append_event(out, event);
  }

  // The three counts of the prompt add up to it. `input_tokens` is lowered last, since Claude Code ignores a 0 there,
  // and then adds the other two to the count at the stream's start.
  void mend_counts(Json& usage) const {
    std::uint64_t excess = given();
    for (const char* key : kPromptCounts) {
      if (!member(usage, key).is_number_unsigned()) continue;
      const auto count = usage[key].get<std::uint64_t>();
      usage[key] = count - std::min(count, excess);
      excess -= std::min(count, excess);
    }
    if (member(usage, "output_tokens").is_number_unsigned())
      usage["output_tokens"] = given() + (is_spent() ? 0 : usage["output_tokens"].get<std::uint64_t>());
  }
};

}  // namespace

std::unique_ptr<StreamPart> make_messages_part(const StreamPart::Origin& origin) {
  return std::make_unique<MessagesPart>(origin);
}

}  // namespace kvroute
