#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <memory>

#include "engine/request/request.hpp"
#include "engine/request/settings.hpp"

namespace kvroute {

// What the cost model says of the workers that could serve a request.
struct FleetLoad {
  std::size_t workers = 1;
  double backlog_s = 0;  // The prefill that the least busy has ahead of it.
  double step_s = 0;     // The mean time for a step with no prefill, and the same with no request.
  double idle_step_s = 0;
  bool has_idle = false;
  double slots = 0;           // The requests that all run at once; 0 unless it is known of each.
  Duration longest_queued{};  // In the router.
};

// Decides when the requests for one model in one pool are more than its workers can serve, and which to refuse then.
// The cost model warns early, and measured times stand in where it is blind, as it is to an engine's limit on
// requests. docs/failures.md gives the reasons.
class Shedder : public std::enable_shared_from_this<Shedder> {
 public:
  // One request's place in the counts, for as long as it lives. An empty one counts nowhere.
  class Place {
   public:
    Place() = default;
    Place(Place&& other) noexcept = default;
    Place& operator=(Place&& other) noexcept;
    ~Place() { leave(); }

    bool is_in(const Shedder& shedder) const { return owner_.get() == &shedder; }

    // Each takes its predicted prefill.
    void queued(double prefill_s) { change({1, is_waiting_ ? 1 : 0, prefill_s}); }
    void placed(double prefill_s);
    void first_token(Time now);
    // Its client has hung up.
    void abandoned(Time now);
    // For a good reply.
    void finished(std::uint32_t output_tokens, Time now);

   private:
    friend class Shedder;
    struct Count {
      std::int32_t open = 0;
      std::int32_t waiting = 0;  // Streams that have had no token.
      double queued_s = 0;       // Of prefill, in the router's queue.
    };

    void change(Count count);
    void leave();

    std::shared_ptr<Shedder> owner_;
    std::int32_t priority_ = 0;
    Count counted_;
    bool is_waiting_ = false;
    double prefill_s_ = 0;
    Time arrived_;
    std::optional<Time> began_;
  };

  explicit Shedder(const SheddingSettings& settings) : settings_(settings) {}

  [[nodiscard]] Place enter(const Request& request, Time arrived);
  // Call it for each new request. Returns whether shedding begins here.
  bool note_arrival(const std::function<FleetLoad()>& load, Time now);
  // Whether should_refuse() can be true.
  bool is_alert() const { return is_shedding_ || is_standing_; }
  // Whether the request is one too many, or would have no answer by its deadline. `prefill_s` is its own, at best.
  // It meets only the share `blame` of the requests ahead of it.
  bool should_refuse(const Request& request, double prefill_s, double blame, const FleetLoad& load);
  // Whether the router's queue holds more than can begin in time.
  bool holds_too_much(const FleetLoad& load) const { return is_shedding_ && fullness(all_, true, load) > 1; }
  // Counts a refusal, and returns when a retry has a fair chance.
  Duration refuse(const FleetLoad& load, Time now);

 private:
  using Count = Place::Count;
  // The first tokens of streams, or the ends of all replies.
  struct Answers {
    void add(double took_s, double allowed_s);
    void close_period(double seconds);
    double per_s() const { return std::max(last_per_s, faded.count / faded_s); }
    // By Little's law, the requests that can be open at once if each takes the time that it is allowed.
    double limit() const { return faded.count == 0 ? HUGE_VAL : 1 + faded.allowed_s / faded_s; }
    // For how long the excess over that limit would keep the workers busy.
    double excess_s(double count) const { return count > limit() ? (count - limit()) / per_s() : 0; }

    struct Sum {
      double count = 0, allowed_s = 0, late_s = 0, abandoned = 0;
    } period, faded;
    double faded_s = 1e-9;
    double last_per_s = 0;
    bool were_late = false, were_abandoned = false;  // In the last period that had any.
    bool binds = false;  // Its limit counts, since the cost model has not explained or cured the lateness.
  };

  // How the open requests have risen since some moment.
  struct Growth {
    std::int32_t from = 0, highest = 0;
    std::uint32_t rises = 0, arrivals = 0;

    void restart(std::int32_t open) { *this = {open, open}; }
    void add(std::int32_t open, std::uint32_t arrived, bool has_risen);
    // Whether it has risen often, and by more than chance would make it.
    bool is_lasting() const;
  };

  static double predicted_wait_s(const Count& ahead, const FleetLoad& load) {
    return load.backlog_s + ahead.queued_s / static_cast<double>(load.workers);
  }
  double measured_wait_s(const Count& ahead) const;
  double longest_step_s(const FleetLoad& load) const;
  // 1 where the requests `ahead` are as many as can be served in time.
  double fullness(const Count& ahead, bool is_stream, const FleetLoad& load) const;
  double allowed_wait_s(const Place& place) const;
  void close_period(const FleetLoad& load, Time now);

  const SheddingSettings& settings_;
  Count all_;
  std::map<std::int32_t, Count> by_priority_;
  Answers first_tokens_, ends_;
  // The quickest that have lately been seen, which is what the workers take when they have no queue.
  double least_wait_s_ = HUGE_VAL, least_token_s_ = HUGE_VAL;
  double usual_prefill_s_ = 0;

  std::optional<Time> period_began_;
  std::uint32_t arrivals_ = 0, refusals_ = 0;
  double refusals_per_s_ = 0;
  std::int32_t abandoned_ = 0;  // Requests that were given up unanswered, while the open ones have grown.
  Growth steep_;                // In periods in a row.
  Growth standing_;             // While the queue has stood.
  bool is_standing_ = false;
  bool is_shedding_ = false;
  Time shedding_since_, last_refusal_;
};

// A pool's shedders, by the canonical name of their model.
class Shedders {
 public:
  Shedder& of(std::string_view model, const SheddingSettings& settings);

 private:
  std::map<std::string, std::shared_ptr<Shedder>, std::less<>> by_model_;
  std::size_t swept_at_ = 0;  // The size after the last sweep of the idle ones.
};

}  // namespace kvroute
