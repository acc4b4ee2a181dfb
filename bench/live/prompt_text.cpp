#include "bench/live/prompt_text.hpp"

#include <algorithm>

#include "base/hash.hpp"

namespace kvroute::bench {
namespace {

constexpr std::string_view kWords =
    " the and for are but not you all any can had her was one our out day get has him his how man new now old see two "
    "way who"
    " boy did";
constexpr std::uint64_t kDocumentSalt = 0xD0C;

void append_block(std::string& out, std::uint64_t block, std::uint32_t tokens) {
  for (std::uint32_t i = 0; i < tokens; ++i) {
    out.append(kWords.substr(mix(block, i) % (kWords.size() / kBytesPerToken) * kBytesPerToken, kBytesPerToken));
  }
}

}  // namespace

std::string prompt_text(const TraceRequest& request, std::uint32_t block_tokens) {
  std::string text;
  std::uint32_t left = request.input_tokens;
  for (const std::uint64_t block : request.blocks) {
    const std::uint32_t tokens = std::min(left, block_tokens);
    append_block(text, mix(block, 0), tokens);
    left -= tokens;
  }
  append_block(text, mix(request.session, request.input_tokens), left);
  return text;
}

std::string document_text(const Workload& workload, std::uint32_t document) {
  std::string text;
  append_block(text, mix(kDocumentSalt, document), workload.documents[document].tokens);
  return text.substr(1);
}

std::vector<std::uint32_t> token_ids(std::string_view text) {
  constexpr std::uint32_t kVocabulary = 1U << 17U;
  std::vector<std::uint32_t> ids((text.size() + kBytesPerToken - 1) / kBytesPerToken);
  std::ranges::copy(std::as_bytes(std::span(text)), std::as_writable_bytes(std::span(ids)).begin());
  for (std::uint32_t& id : ids) id = static_cast<std::uint32_t>(mix(0, id) % kVocabulary);
  return ids;
}

std::vector<std::uint64_t> blocks_of_text(std::string_view text, std::uint32_t block_tokens) {
  std::vector<std::uint64_t> blocks;
  for (std::size_t at = 0; at < text.size(); at += block_tokens * kBytesPerToken) {
    blocks.push_back(hash64(text.substr(at, block_tokens * kBytesPerToken), blocks.empty() ? 0 : blocks.back()));
  }
  return blocks;
}

}  // namespace kvroute::bench
