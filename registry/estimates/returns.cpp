#include "registry/estimates/returns.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kvroute {
namespace {

constexpr std::size_t kRepliesPerWorker = 256, kFewestReplies = 2048, kMostReplies = 65536;
constexpr std::size_t kFitsPerRing = 32;
constexpr std::chrono::milliseconds kRestBetweenFits(50);  // A fit reads the whole ring, and pauses change slowly.
// A turn adds at most this many blocks to its conversation, or doubles it.
constexpr std::size_t kMostNewBlocks = 128;
// The chances of a return above which conversations count as long, and below which they cease to.
constexpr double kLong = 0.85, kNoLongerLong = 0.7;

}  // namespace

double Returns::position_of(double seconds) {
  return std::min(2 * std::log2(std::max(seconds * 1000, 1.0)), static_cast<double>(kBins));
}

std::uint32_t Returns::note_arrival(std::span<const std::uint64_t> blocks, Time arrived) {
  if (table_.empty()) return 0;
  blocks = blocks.last(std::min(blocks.size(), std::max(blocks.size() / 2, kMostNewBlocks)));
  for (std::size_t i = blocks.size(); i-- > 0;) {
    const std::uint32_t place = table_[blocks[i] & (table_.size() - 1)];
    if (place == 0 || replies_[place - 1].last_block != blocks[i]) continue;
    Reply& reply = replies_[place - 1];
    if (reply.came_back_in) return reply.tokens;
    reply.came_back_in =
        std::min<std::size_t>(static_cast<std::size_t>(position_of(to_seconds(arrived - reply.ended))), kBins - 1);
    return reply.tokens;
  }
  return 0;
}

void Returns::resize(std::size_t replies) {
  capacity_ = replies;
  next_ = replies_.size();
  table_.assign(8 * replies, 0);
  for (std::uint32_t place = 0; place < replies_.size(); ++place) {
    if (!replies_[place].came_back_in) table_[replies_[place].last_block & (table_.size() - 1)] = place + 1;
  }
}

void Returns::note_end(std::uint64_t last_block, std::uint32_t tokens, Ending ending, std::size_t workers, Time now) {
  const std::size_t wanted = std::clamp(std::bit_ceil(kRepliesPerWorker * workers), kFewestReplies, kMostReplies);
  if (wanted > capacity_) resize(wanted);
  if (next_ == replies_.size()) replies_.emplace_back();
  Reply& reply = replies_[next_];
  if (std::uint32_t& old = table_[reply.last_block & (table_.size() - 1)]; old == next_ + 1) old = 0;
  reply = {last_block, now, tokens, ending};
  table_[last_block & (table_.size() - 1)] = static_cast<std::uint32_t>(next_ + 1);
  next_ = (next_ + 1) % capacity_;
  const bool is_due = ++since_fit_ > std::max(replies_.size(), kFewestReplies / 4) / kFitsPerRing;
  if (is_due && (now >= next_fit_ || since_fit_ > replies_.size() / 2)) refit(now);
}

void Returns::refit(Time now) {
  since_fit_ = 0;
  next_fit_ = now + kRestBetweenFits;
  struct Bin {
    double came_back = 0;
    double left = 0;       // Those that came back, or have been watched no further.
    double unwatched = 0;  // The parts of the bin that the latter have yet to spend in it.
  };
  std::array<std::array<Bin, kBins + 1>, kAnyEnding + 1> bins{};
  double mean_tokens = 0;
  for (const Reply& reply : replies_) mean_tokens += reply.tokens / static_cast<double>(replies_.size());
  for (const Reply& reply : replies_) {
    const double weight = reply.tokens / mean_tokens;
    const double position = reply.came_back_in ? *reply.came_back_in : position_of(to_seconds(now - reply.ended));
    for (const std::size_t kind : {static_cast<std::size_t>(reply.ending), kAnyEnding}) {
      Bin& bin = bins.at(kind).at(static_cast<std::size_t>(position));
      bin.left += weight;
      if (reply.came_back_in) {
        bin.came_back += weight;
      } else {
        bin.unwatched += weight * (1 - (position - std::floor(position)));
      }
    }
  }
  away_.resize(bins.size());
  for (std::size_t kind = 0; kind < bins.size(); ++kind) {
    double watched = 0;
    for (const Bin& bin : bins.at(kind)) watched += bin.left;
    away_[kind][0] = 1;
    for (std::size_t i = 0; i < kBins; ++i) {
      const Bin& bin = bins.at(kind).at(i);
      // One more that stays away keeps a few witnesses from making a return certain.
      away_[kind].at(i + 1) = away_[kind].at(i) * (1 - bin.came_back / (watched - bin.unwatched + 1));
      watched -= bin.left;
    }
  }
  are_long_ = chance({}, 0, HUGE_VAL) > (are_long_ ? kNoLongerLong : kLong);
}

double Returns::still_away(std::size_t kind, double seconds) const {
  const double position = position_of(seconds);
  const std::size_t bin = std::min(static_cast<std::size_t>(position), kBins - 1);
  return std::lerp(away_[kind].at(bin), away_[kind].at(bin + 1), position - static_cast<double>(bin));
}

double Returns::chance(std::optional<Ending> ending, double idle_s, double within_s) const {
  if (away_.empty()) return 0;
  const std::size_t kind = ending ? static_cast<std::size_t>(*ending) : kAnyEnding;
  return 1 - still_away(kind, idle_s + within_s) / still_away(kind, idle_s);
}

double Returns::expected_tokens(Time now) const {
  double tokens = 0;
  for (const Reply& reply : replies_) {
    if (!reply.came_back_in) tokens += reply.tokens * chance(reply.ending, to_seconds(now - reply.ended), HUGE_VAL);
  }
  return tokens;
}

}  // namespace kvroute
