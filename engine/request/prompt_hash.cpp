#include "engine/request/prompt_hash.hpp"

#include <array>

namespace kvroute {
namespace {

namespace dom = simdjson::dom;

// An image or a sound costs about this many bytes' worth of tokens, whatever the size of its file.
constexpr std::size_t kMediaBytes = 576 * 4;
// Of a text prompt, which has no turns to tell a conversation by.
constexpr std::size_t kOpeningBytes = 4096;
// A byte that UTF-8 lacks, so no text can pass for structure.
constexpr std::string_view kBreak = "\xFF";

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::vector<dom::key_value_pair> sorted_members(dom::object object) {
  std::vector<dom::key_value_pair> members;
  for (const dom::key_value_pair member : object) members.push_back(member);
  std::stable_sort(members.begin(), members.end(), [](const auto& a, const auto& b) { return a.key < b.key; });
  return members;
}

class Hasher {
 public:
  Hasher(LongTexts& texts, std::uint64_t seed, std::uint32_t block_bytes)
      : texts_(texts), prompt_{.seed = seed, .block_size = block_bytes}, chain_(seed) {}

  // Of all that has been written.
  std::uint64_t digest() const { return hash64(partial_, chain_); }

  // A partial last block is a block too.
  Prompt finish() {
    if (!partial_.empty()) end_block(partial_);
    return std::move(prompt_);
  }

  void write(std::string_view bytes) {
    prompt_.size += bytes.size();
    if (const std::size_t blocks = std::min(prompt_.size / prompt_.block_size + 1, kMaxPromptBlocks);
        blocks > prompt_.blocks.capacity())
      prompt_.blocks.reserve(blocks + blocks / 2 + 8);
    while (!bytes.empty()) {
      const std::string_view piece = bytes.substr(0, prompt_.block_size - partial_.size());
      bytes.remove_prefix(piece.size());
      if (piece.size() == prompt_.block_size) {
        end_block(piece);
      } else if (partial_.append(piece).size() == prompt_.block_size) {
        end_block(partial_);
        partial_.clear();
      }
    }
  }

  void write_text(std::string_view parsed) { write(texts_.spell(parsed)); }

  void write_value(dom::element value) {
    if (value.is_object()) {
      write("{");
      for (const dom::key_value_pair& member : sorted_members(value.get_object().value_unsafe())) write_member(member);
    } else if (dom::array items; value.get(items) == simdjson::SUCCESS) {
      write("[");
      for (const dom::element item : items) write_value(item);
    } else if (double number = 0; value.get(number) == simdjson::SUCCESS) {
      write(bytes_of(number));
    } else {
      value.is_string() ? write_text(text_of(value)) : write(simdjson::minify(value));
    }
    write(kBreak);
  }

  // Its role, its content, then the rest by key. A null member is an absent one.
  void write_message(dom::element message) {
    dom::object members;
    if (message.get(members) != simdjson::SUCCESS) return write_value(message);
    std::optional<dom::element> role, content;
    bool has_more = false;
    for (const auto [key, value] : members) {
      if (key == "role") role = value;
      if (key == "content") content = value;
      has_more = has_more || (key != "role" && key != "content");
    }
    if (role) write_value(*role);
    if (content) write_content(*content);
    write(kBreak);
    if (!has_more) return;
    for (const dom::key_value_pair& member : sorted_members(members)) {
      if (member.key != "role" && member.key != "content" && !member.value.is_null()) write_member(member);
    }
  }

  // Returns whether it was token ids.
  bool write_prompt(dom::element prompt) {
    if (std::uint64_t id = 0; prompt.get(id) == simdjson::SUCCESS) {
      write(bytes_of(static_cast<std::uint32_t>(id)));
      return true;
    }
    dom::array items;
    if (prompt.get(items) != simdjson::SUCCESS) {
      write_text(text_of(prompt));
      return false;
    }
    bool is_tokens = false;
    for (const dom::element item : items) is_tokens = write_prompt(item);
    return is_tokens;
  }

 private:
  void end_block(std::string_view bytes) {
    chain_ = hash_block(bytes, chain_);
    if (prompt_.blocks.size() < kMaxPromptBlocks) prompt_.blocks.push_back(chain_);
  }

  void write_member(const dom::key_value_pair& member) {
    write(member.key);
    write(kBreak);
    write_value(member.value);
  }

  void write_media(dom::element part) {
    prompt_.has_media = true;
    // A few bytes stand for many here, so the work must end where the blocks do.
    if (prompt_.blocks.size() == kMaxPromptBlocks) {
      prompt_.size += kMediaBytes;
      return;
    }
    Hasher media(texts_, 0, prompt_.block_size);
    media.write_value(part);
    std::array<std::uint64_t, kMediaBytes / sizeof(std::uint64_t)> filler{};
    filler.fill(media.digest());
    write(bytes_of(filler));
  }

  // A string and a list with that one text part are the same content.
  void write_content(dom::element content) {
    dom::array parts;
    if (content.get(parts) != simdjson::SUCCESS)
      return content.is_string() || content.is_null() ? write_text(text_of(content)) : write_value(content);
    for (const dom::element part : parts) {
      if (std::string_view text; part.get(text) == simdjson::SUCCESS || part["text"].get(text) == simdjson::SUCCESS) {
        write_text(text);
        continue;
      }
      part.is_object() ? write_media(part) : write_value(part);
    }
  }

  LongTexts& texts_;
  Prompt prompt_;
  std::uint64_t chain_;
  std::string partial_;
};

}  // namespace

Prompt hash_prompt(const PromptParts& parts, LongTexts& texts, std::uint32_t block_bytes) {
  Hasher hasher(texts, parts.seed, block_bytes);
  // Chat templates put the tools ahead of the conversation.
  if (dom::array tools; parts.tools && parts.tools->get(tools) == simdjson::SUCCESS) {
    for (const dom::element tool : tools) hasher.write_value(tool);
  }
  if (parts.system) hasher.write_value(*parts.system);
  std::optional<std::uint64_t> opening;
  if (dom::array messages; parts.messages && parts.messages->get(messages) == simdjson::SUCCESS) {
    for (const dom::element message : messages) {
      hasher.write_message(message);
      if (std::string_view role; !opening && message["role"].get(role) == simdjson::SUCCESS && role == "user")
        opening = hasher.digest();
    }
  }
  const bool is_tokens = parts.prompt && hasher.write_prompt(*parts.prompt);
  Prompt prompt = hasher.finish();
  const std::size_t first_blocks =
      std::min(prompt.blocks.size(), std::max<std::size_t>(kOpeningBytes / block_bytes, 1));
  prompt.opening = opening.value_or(first_blocks == 0 ? parts.seed : prompt.blocks[first_blocks - 1]);
  if (!is_tokens) return prompt;
  prompt.in_tokens = true;
  prompt.size /= sizeof(std::uint32_t);
  prompt.block_size /= sizeof(std::uint32_t);
  return prompt;
}

}  // namespace kvroute
