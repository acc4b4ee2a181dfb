#include "engine/kv_events/event_feed.hpp"

#include <boost/endian/conversion.hpp>

namespace kvroute {

std::optional<std::uint64_t> EventFeed::read(std::string_view number, std::string_view payload) {
  // A publisher's id may follow the number.
  if ((number.size() != 8 && number.size() != 24) || !decode_events(payload, batch_)) return std::nullopt;
  if (rank_ && batch_.rank && rank_ != batch_.rank) return std::nullopt;
  const std::uint64_t read = boost::endian::load_big_u64(reinterpret_cast<const unsigned char*>(number.data()));
  return read != UINT64_MAX ? std::optional(read) : std::nullopt;
}

void EventFeed::take(std::string_view number, std::string_view payload, double unix_s) {
  const std::optional<std::uint64_t> at = read(number, payload);
  if (!at) {
    ++status_.undecodable;  // If it was the engine's, the next batch shows a gap.
    return;
  }
  status_.lag_s = std::max(unix_s - batch_.sent_at, 0.0);
  if (next_ && at < next_) {
    tree_.clear();
    if (at != 0) tree_.forget();
  } else if (next_ && at > next_) {
    if (can_replay_) {
      held_.emplace(*at, std::move(batch_));
      return;
    }
    forget();
  }
  apply(*at, batch_);
}

bool EventFeed::take_replayed(std::string_view number, std::string_view payload) {
  const std::optional<std::uint64_t> at = read(number, payload);
  if (!at || at > next_) return false;
  if (at == next_) {
    apply(*at, batch_);
  } else if (*at + 1 == next_ && batch_.sent_at != last_sent_at_) {
    // It has restarted, and has already sent more batches than before.
    tree_.clear();
    return false;
  }
  return next_ < held_->first;
}

void EventFeed::end_replay() {
  if (next_ == held_->first) {
    ++status_.gaps_filled;
  } else {
    forget();
  }
  apply(held_->first, held_->second);
  held_.reset();
}

void EventFeed::forget() {
  ++status_.gaps;
  tree_.forget();
}

void EventFeed::apply(std::uint64_t number, const PublishedBatch& batch) {
  tree_.apply(batch);
  status_.events += batch.events.size();
  next_ = number + 1;
  last_sent_at_ = batch.sent_at;
}

FeedStatus EventFeed::status() const {
  FeedStatus status = status_;
  status.state = next_ ? FeedStatus::State::live : FeedStatus::State::waiting;
  status.blocks = tree_.blocks();
  status.tokens = tree_.tokens();
  return status;
}

}  // namespace kvroute
