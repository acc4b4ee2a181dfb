#include "engine/telemetry/request_history.hpp"

namespace kvroute {

// The threshold settles where one request in fifty exceeds it.
bool RequestHistory::is_slow(const RequestSummary& request) {
  constexpr double kNeverSlowS = 0.05, kRise = 1.05, kFall = 0.999;
  const double took_s = to_seconds(request.first_token.value_or(request.total));
  double& threshold_s = slow_s_.at(request.is_streamed ? 1 : 0);
  const bool is_over = took_s > std::max(threshold_s, kNeverSlowS);
  threshold_s = std::max(threshold_s, kNeverSlowS) * (is_over ? kRise : kFall);
  return is_over;
}

void RequestHistory::add(Entry request, std::size_t size) {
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
  } else if (is_slow(*request)) {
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
