#include "engine/protocol/response_histories.hpp"

namespace kvroute {
namespace {

// No engine takes more, so larger counts are not believed.
constexpr double kMaxTokens = 10'000'000;

std::size_t size_of_history(const History& history) {
  constexpr std::size_t kBookkeeping = 96;
  return sizeof history + kBookkeeping + history.blocks.size() * sizeof(std::uint64_t);
}

History history_of(std::uint64_t id, const Prompt& prompt, const Ancestry& ancestry, const Usage& usage) {
  History history{.id = id, .preamble = ancestry.preamble, .opening = prompt.opening};
  const auto whole = static_cast<std::ptrdiff_t>(std::min(prompt.size / prompt.block_size, prompt.blocks.size()));
  history.blocks.assign(prompt.blocks.begin(), prompt.blocks.begin() + whole);

  auto size = static_cast<double>(prompt.size);
  const double prompt_tokens = std::min<double>(usage.prompt_tokens.value_or(0), kMaxTokens);
  if (ancestry.has_parent) {
    if (ancestry.parent) history.bytes_per_token = ancestry.parent->bytes_per_token;
    // The engine's count keeps our errors from adding up over the turns, and makes up for a parent that we never saw.
    const double counted = prompt_tokens * history.bytes_per_token;
    if (!ancestry.parent || counted < 2 * size) size = std::max(size, counted);
  } else if (whole > 1 && prompt_tokens > 0 && !prompt.is_partly_unseen) {
    history.bytes_per_token = std::clamp(size / prompt_tokens, TokenSizes::kSmallest, TokenSizes::kLargest);
  }
  size += std::min<double>(usage.output_tokens.value_or(0), kMaxTokens) * history.bytes_per_token;
  history.size = static_cast<std::uint64_t>(size);
  return history;
}

}  // namespace

void ResponseHistories::add(std::uint64_t id, const Prompt& prompt, const Ancestry& ancestry, const Usage& usage) {
  auto history = std::make_shared<const History>(history_of(id, prompt, ancestry, usage));
  const std::scoped_lock lock(mutex_);
  bytes_ += size_of_history(*history);
  by_id_[id] = history;
  oldest_first_.push_back(std::move(history));
  for (; bytes_ > kMaxBytes; oldest_first_.pop_front()) {
    const std::shared_ptr<const History>& oldest = oldest_first_.front();
    bytes_ -= size_of_history(*oldest);
    if (const auto found = by_id_.find(oldest->id); found != by_id_.end() && found->second == oldest)
      by_id_.erase(found);
  }
}

std::shared_ptr<const History> ResponseHistories::find(std::uint64_t id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

}  // namespace kvroute
