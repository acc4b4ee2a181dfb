#pragma once

#include "engine/request/settings.hpp"

namespace kvroute {

// Tells an overload of one model's workers from a burst, and from clients that wait for their replies. Both of those
// can open many requests, but only an overload keeps adding to them. It goes by counts alone, and knows no costs.
//
// Refusals would hide that difference, since a refused client comes back. So a request that would be refused is first
// set aside as *excess*, behind all others, where it delays nobody. If the open requests go on growing, the excess is
// refused and the count begins again. If they do not, it goes back in line.
class Overload {
 public:
  enum class Change { none, sets_aside, judges, recovers };

  explicit Overload(const SheddingSettings& settings) : settings_(settings) {}

  // A request wants a worker, and later no longer does. One that is `unserved` would have stayed if it could.
  void opened();
  void closed(bool is_unserved);
  // Call it after those. It says what is to become of the requests that wait.
  Change review(Time now, bool has_line);
  // After Change::judges: whether that many are enough to be refused now.
  bool refuses(std::size_t excess, Time now);

  // Whether the open requests grow by more than chance would make them.
  bool is_growing() const;
  // Whether requests arrive twice as fast as they end. That may be chance, unless they are growing too.
  bool is_steep() const { return settings_.enabled && run_.arrivals != 0 && 2 * growth(run_) >= run_.arrivals; }
  // The periods since they last grew.
  std::uint32_t calm_periods() const { return calm_; }

  // For how long a request may wait before it is excess; nothing unless there seems to be an overload.
  std::optional<Duration> patience() const;
  // Whether the overload is so well proven, or so unwanted, that the excess is refused as it comes.
  bool refuses_at_once(Time now) const { return now < trusted_until_; }
  // It stays so until the line is gone, since an engine that was given a whole line at once would be overloaded anew.
  bool has_refused() const { return has_refused_; }
  // The time that the workers would have needed for the last excess.
  Duration retry_after() const { return retry_after_; }

 private:
  struct Span {
    Time began;
    std::int64_t from = 0;  // The demand then.
    double arrivals = 0, ends = 0;
  };

  void begin_run(Time now);
  double growth(const Span& span) const { return static_cast<double>(open_ + unserved_ - span.from); }
  Span span_from(Time now) const { return {now, open_ + unserved_}; }

  const SheddingSettings& settings_;
  std::int64_t open_ = 0, unserved_ = 0;
  std::int64_t highest_ = 0;               // The demand at the last rise.
  Span period_, run_;                      // A run is the periods since growth began.
  Span creep_;                             // The runs that have each left the demand higher, as a slight overload does.
  std::uint32_t rises_ = 0, calm_ = 0;     // Periods: those of growth since the last refusal, and the latest without.
  double risen_ = 0, risen_arrivals_ = 0;  // In the former.
  bool sets_aside_ = false, has_refused_ = false;
  std::int64_t open_when_refused_ = 0;
  Time trusted_until_;
  Duration retry_after_{};
};

}  // namespace kvroute
