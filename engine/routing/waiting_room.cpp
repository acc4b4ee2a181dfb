#include "engine/routing/waiting_room.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxKeptPlaces = 65536;

std::uint64_t retry_key(const Request& request) {
  const Prompt& prompt = request.prompt;
  return hash64(request.tenant, mix(prompt.blocks.empty() ? prompt.seed : prompt.blocks.back(), prompt.size));
}

}  // namespace

const WaitQueue::Entry* WaitingRoom::first(std::string_view model) const {
  const auto line = lines_.find(model);
  return line == lines_.end() ? nullptr : line->second.first_after(WaitQueue::kBeforeAll);
}

void WaitingRoom::add(std::string_view model, WaitQueue::Entry entry, std::uint32_t tokens) {
  tokens_ += tokens_of_[entry.ticket] = tokens;
  lines_[std::string(model)].add(std::move(entry));
}

std::optional<WaitQueue::Entry> WaitingRoom::take(std::uint64_t ticket) {
  const auto counted = tokens_of_.extract(ticket);
  if (counted.empty()) return std::nullopt;
  tokens_ -= counted.mapped();
  for (auto& [model, line] : lines_) {
    if (std::optional<WaitQueue::Entry> entry = line.take(ticket)) return entry;
  }
  return std::nullopt;
}

void WaitingRoom::move_to(WaitingRoom& other) {
  for (auto& [model, line] : lines_) {
    while (!line.empty()) {
      const std::uint64_t ticket = line.oldest()->ticket;
      const std::uint32_t tokens = tokens_of_.at(ticket);
      other.add(model, *take(ticket), tokens);
    }
  }
}

void WaitingRoom::keep_place(const WaitQueue::Entry& entry, Time until, Time now) {
  if (kept_.size() > 2 * swept_at_ + 64) {
    std::erase_if(kept_, [now](const auto& each) { return each.second.until < now; });
    if (kept_.size() >= kMaxKeptPlaces) kept_.clear();
    swept_at_ = kept_.size();
  }
  kept_[retry_key(*entry.request)] = {entry.first_try, until};
}

std::optional<Time> WaitingRoom::kept_place(const Request& request, Time now) const {
  const auto kept = kept_.empty() ? kept_.end() : kept_.find(retry_key(request));
  return kept == kept_.end() || kept->second.until < now ? std::nullopt : std::optional(kept->second.first_try);
}

}  // namespace kvroute
