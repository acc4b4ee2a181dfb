#include "engine/telemetry/request_history.hpp"

namespace kvroute {

namespace {

// The threshold settles where one request in fifty exceeds it.
bool exceeds(double& threshold_s, Duration took) {
  constexpr double kNeverSlowS = 0.05, kRise = 1.05, kFall = 0.999;
  threshold_s = std::max(threshold_s, kNeverSlowS);
  const bool is_over = to_seconds(took) > threshold_s;
  threshold_s *= is_over ? kRise : kFall;
  return is_over;
}

}  // namespace

bool RequestHistory::is_slow(const RequestSummary& request, Duration stall) {
  if (!request.is_streamed) return exceeds(whole_s_, request.total);
  const bool is_late = exceeds(first_token_s_, request.first_token.value_or(request.total));
  return exceeds(stall_s_, stall) || is_late;
}

void RequestHistory::add(Entry request, std::size_t size) {
  const Duration stall = request->is_streamed ? phases_of(*request)[Phase::stall] : Duration();
  const std::scoped_lock lock(mutex_);
  const auto keep = [&](List which, Entry entry) {
    std::deque<Entry>& list = lists_.at(static_cast<std::size_t>(which));
    list.push_back(std::move(entry));
    while (list.size() > size) list.pop_front();
  };
  if (request->fate == Fate::failed || request->fate == Fate::cut) {
    keep(List::failed, request);
  } else if (request->fate == Fate::refused || request->fate == Fate::invalid) {
    keep(List::refused, request);
  } else if (is_slow(*request, stall)) {
    keep(List::slow, request);
  }
  keep(List::recent, std::move(request));
}

RequestHistory::Entry RequestHistory::find(std::string_view id) const {
  for (std::size_t which = 0; which < lists_.size(); ++which) {
    // A copy, so that no request waits for the search.
    for (Entry& each : list(static_cast<List>(which), SIZE_MAX)) {
      if (each->id == id) return std::move(each);
    }
  }
  return nullptr;
}

std::vector<RequestHistory::Entry> RequestHistory::list(List which, std::size_t limit) const {
  const std::scoped_lock lock(mutex_);
  const std::deque<Entry>& all = lists_.at(static_cast<std::size_t>(which));
  return {all.rbegin(), all.rbegin() + static_cast<std::ptrdiff_t>(std::min(limit, all.size()))};
}

}  // namespace kvroute
