#include "engine/protocol/prompt_writer.hpp"

namespace kvroute {
namespace {

namespace dom = simdjson::dom;

// An image or a sound costs about this many bytes' worth of tokens.
constexpr std::size_t kMediaBytes = 576 * 4;
// Of a text prompt, which has no turns to tell a conversation by.
constexpr std::size_t kOpeningBytes = 4096;

// A turn adds fewer messages than this, so the end of the last turn is among the prompt's boundaries.
constexpr std::ptrdiff_t kMostBoundaries = 16;

// Each begins with a byte that UTF-8 lacks, so no text can pass for structure. Their lengths stand for the special
// tokens and the punctuation that a template spends there, at four bytes a token.
constexpr std::string_view kBreak = "\xFF";
constexpr std::string_view kNextMessage = "\xFF<next message>";
constexpr std::string_view kAfterKey = "\xFF<the value>";
constexpr std::string_view kToolCall = "\xFF<a tool is called here, by its name and then with its arguments>";

// Any fixed order will do, and this one seldom has to read the keys.
constexpr auto comes_first = [](const dom::key_value_pair& a, const dom::key_value_pair& b) {
  return a.key.size() != b.key.size() ? a.key.size() < b.key.size() : a.key < b.key;
};

// And the first, which may be the preamble's.
void keep_last_boundaries(std::vector<Boundary>& boundaries) {
  if (std::ssize(boundaries) > kMostBoundaries + 1)
    boundaries.erase(boundaries.begin() + 1, boundaries.end() - kMostBoundaries);
}

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace

PromptWriter::PromptWriter(LongTexts& texts, std::uint64_t seed, std::uint32_t block_bytes, const History* parent)
    : texts_(texts),
      parent_(parent),
      prompt_{.seed = seed, .block_size = block_bytes},
      chain_(seed),
      block_(block_bytes, 0) {}

void PromptWriter::write_across_blocks(std::string_view bytes) {
  const std::size_t block_size = block_.size();
  if (prompt_.blocks.empty()) prompt_.blocks.reserve(std::min(texts_.body_bytes() / block_size + 1, kMaxPromptBlocks));
  if (filled_ != 0) {
    bytes.remove_prefix(bytes.copy(block_.data() + filled_, block_size - filled_));
    end_block(block_);
  }
  for (; bytes.size() >= block_size; bytes.remove_prefix(block_size)) end_block(bytes.substr(0, block_size));
  filled_ = bytes.copy(block_.data(), block_size);
}

void PromptWriter::end_block(std::string_view bytes) {
  chain_ = hash_block(bytes, chain_);
  if (prompt_.blocks.size() < kMaxPromptBlocks) prompt_.blocks.push_back(chain_);
}

void PromptWriter::note_boundary() {
  if (prompt_.blocks.size() >= kMaxPromptBlocks || prompt_.size > UINT32_MAX) return;
  if (prompt_.boundaries.empty()) prompt_.boundaries.reserve(2 * kMostBoundaries);
  if (std::ssize(prompt_.boundaries) == 2 * kMostBoundaries) keep_last_boundaries(prompt_.boundaries);
  prompt_.boundaries.push_back(
      {filled_ != 0 ? hash_block(partial_block(), chain_) : chain_, static_cast<std::uint32_t>(prompt_.size)});
}

// A few bytes stand for many here, so the work must end where the blocks do.
void PromptWriter::write_placeholder(std::uint64_t digest, std::uint64_t bytes) {
  chain_ = mix(this->digest(), digest);
  prompt_.size += bytes;
  const std::uint64_t blocks = std::min<std::uint64_t>(prompt_.size / prompt_.block_size, kMaxPromptBlocks);
  while (prompt_.blocks.size() < blocks) prompt_.blocks.push_back(chain_ = mix(chain_, 0));
  filled_ = prompt_.size % prompt_.block_size;
  std::fill_n(block_.begin(), filled_, '\xFF');
}

// Clients move `cache_control` from block to block with every turn, and no engine renders it.
void PromptWriter::write_json(dom::element value, bool is_block) {
  if (dom::object object; value.get(object) == simdjson::SUCCESS) {
    write("{");
    const std::size_t first = members_.size();
    for (const dom::key_value_pair member : object) {
      if (!is_block || member.key != "cache_control") members_.push_back(member);
    }
    std::ranges::sort(std::span(members_).subspan(first), comes_first);
    const std::size_t end = members_.size();
    for (std::size_t i = first; i < end; ++i) {
      write(members_[i].key);
      write(kAfterKey);
      write_json(members_[i].value, false);
    }
    members_.erase(members_.begin() + static_cast<std::ptrdiff_t>(first), members_.end());
  } else if (dom::array items; value.get(items) == simdjson::SUCCESS) {
    write("[");
    for (const dom::element item : items) write_json(item, false);
  } else if (double number = 0; value.get(number) == simdjson::SUCCESS) {
    write(bytes_of(number));
  } else if (value.is_string()) {
    write(texts_.normalise_escapes(text_of(value)));
  } else {
    write(value.is_null() ? "null" : (value.get_bool().value_unsafe() ? "true" : "false"));
  }
  write(kBreak);
}

std::uint64_t PromptWriter::digest_of(const JsonValue& value) {
  PromptWriter apart(texts_, 0, Prompt().block_size);
  apart.write_json(value.value_unsafe(), true);
  return apart.digest();
}

void PromptWriter::option(std::string_view name, const JsonValue& value) {
  if (!is_given(value) || (value.is_string() && text_of(value).empty())) return;
  if (value.is_object() && value.get_object().value_unsafe().size() == 0) return;
  prompt_.seed = chain_ = hash64(name, mix(chain_, digest_of(value)));
}

void PromptWriter::end_preamble() {
  if (preamble_) return;
  for_each_item(tools_, [this](const JsonValue& tool) { write_json(tool.value_unsafe(), true); });
  preamble_ = {digest(), prompt_.size};
  if (prompt_.size != 0) note_boundary();
  prompt_.has_preamble = !prompt_.boundaries.empty();
}

// The reply and the last partial block are not kept, so a placeholder of their size follows the kept blocks. With
// another preamble the engine's cache ends there, and the placeholder stands for all of the conversation.
void PromptWriter::history() {
  mark_unseen();
  end_preamble();
  if (parent_ == nullptr) return;
  opening_ = parent_->opening;
  if (preamble_->digest != parent_->preamble.digest) {
    write_placeholder(parent_->id, parent_->size - parent_->preamble.size);
    return;
  }
  if (parent_->blocks.size() > prompt_.blocks.size()) {
    prompt_.blocks = parent_->blocks;
    prompt_.size = prompt_.blocks.size() * prompt_.block_size;
    chain_ = prompt_.blocks.back();
    filled_ = 0;
  }
  write_placeholder(parent_->id, parent_->size - prompt_.size);
}

void PromptWriter::begin_message(std::string_view role) {
  if (role != "system" && role != "developer") end_preamble();
  if (prompt_.size != 0) write(kNextMessage);
  write(texts_.normalise_escapes(role));
  write(kBreak);
  in_user_message_ = role == "user";
  prompt_.has_reply = prompt_.has_reply || role == "assistant";
}

void PromptWriter::end_message() {
  write(kBreak);
  if (preamble_) note_boundary();
  if (in_user_message_ && !opening_) opening_ = digest();
}

void PromptWriter::tool_call(const JsonValue& name, const JsonValue& arguments) {
  write(kToolCall);
  text(name);
  write(kBreak);
  text(arguments);
}

void PromptWriter::text(const JsonValue& value) {
  if (value.is_string()) {
    write(texts_.normalise_escapes(text_of(value)));
  } else if (is_given(value)) {
    write_json(value.value_unsafe(), false);
  }
}

void PromptWriter::media(const JsonValue& part) {
  mark_unseen();
  write_placeholder(digest_of(part), kMediaBytes);
}

void PromptWriter::raw_prompt(const JsonValue& prompt) {
  if (!prompt.is_array()) return text(prompt);
  std::size_t prompts = 0;
  for_each_item(prompt, [&](const JsonValue& item) {
    if (std::uint64_t id = 0; item.get(id) == simdjson::SUCCESS) {
      prompt_.in_tokens = true;
      write(bytes_of(static_cast<std::uint32_t>(id)));
    } else {
      ++prompts;
      raw_prompt(item);
    }
  });
  // The engine caches each prompt of a batch by itself, and sums their usage.
  if (prompts > 1) mark_unseen();
}

Prompt PromptWriter::finish() {
  if (!preamble_) {  // It has no conversation, so all of it would pass for a preamble.
    end_preamble();
    prompt_.boundaries.clear();
  }
  keep_last_boundaries(prompt_.boundaries);
  // A partial last block is a block too, so that a repeated prompt matches to its end.
  if (filled_ != 0) end_block(partial_block());
  const std::size_t first_blocks =
      std::min(prompt_.blocks.size(), std::max<std::size_t>(kOpeningBytes / prompt_.block_size, 1));
  prompt_.opening = opening_.value_or(first_blocks == 0 ? prompt_.seed : prompt_.blocks[first_blocks - 1]);
  if (prompt_.in_tokens) {
    prompt_.boundaries.clear();
    prompt_.size /= sizeof(std::uint32_t);
    prompt_.block_size /= sizeof(std::uint32_t);
  }
  return std::move(prompt_);
}

}  // namespace kvroute
