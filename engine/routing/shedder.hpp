#pragma once

#include <cmath>
#include <map>
#include <memory>

#include "engine/routing/request.hpp"

namespace kvroute {

struct SheddingSettings {
  bool enabled = true;
  // What a request should get while load is shed: its wait beyond its own prefill, and its time per token.
  Duration wait = std::chrono::milliseconds(500);
  Duration token = std::chrono::milliseconds(70);
};

// Decides when the requests for one model in one pool are more than its workers can serve, and which to refuse then.
// It goes by measured times and counts, since the cost model may be wrong. docs/queue.md gives the reasons.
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
    void placed(double prefill_s) { prefill_s_ = prefill_s; }
    void first_token(Time now);
    // For a good reply.
    void finished(std::uint32_t output_tokens, Time now);

   private:
    friend class Shedder;
    void leave();

    std::shared_ptr<Shedder> owner_;
    std::int32_t priority_ = 0;
    bool is_waiting_ = false;  // A stream that has had no token.
    double prefill_s_ = 0;
    Time arrived_;
    std::optional<Time> began_;
  };

  explicit Shedder(const SheddingSettings& settings) : settings_(settings) {}

  [[nodiscard]] Place enter(const Request& request, Time arrived);
  // Call it for each new request. `longest_queued` is the wait of the oldest in the router's queue. Returns whether
  // shedding begins here.
  bool note_arrival(Duration longest_queued, Time now);
  // Whether the request is one too many, or would have no answer by its deadline.
  bool should_refuse(const Request& request) const;
  // Counts a refusal, and returns when a retry has a fair chance.
  Duration refuse(Time now);

  // Whether more streams wait for a first token than can have one in time.
  bool has_too_many_waiting() const { return is_shedding_ && all_.waiting > limit_of(first_tokens_); }

 private:
  struct Count {
    std::uint32_t open = 0, waiting = 0;
  };
  // The first tokens of streams, or the ends of all replies.
  struct Answers {
    void add(double took_s, double allowed_s);
    void close_period(double seconds);
    double per_s() const { return std::max(last_per_s, faded.count / faded_s); }

    struct Sum {
      double count = 0, allowed_s = 0, late_s = 0;
    } period, faded;
    double faded_s = 1e-9;
    double last_per_s = 0;
    bool were_late = false;  // In the last period that had any.
  };

  // By Little's law, the requests that can be open at once if each takes the time that it is allowed.
  static double limit_of(const Answers& answers) { return 1 + answers.faded.allowed_s / answers.faded_s; }
  // For how long the excess over that limit would keep the workers busy.
  static double excess_s(std::uint32_t count, const Answers& answers);
  double allowed_wait_s(const Place& place) const;
  void close_period(Duration longest_queued, Time now);

  const SheddingSettings& settings_;
  Count all_;
  std::map<std::int32_t, Count> by_priority_;
  Answers first_tokens_, ends_;
  // The quickest that have lately been seen, which is what the workers take when they have no queue.
  double least_wait_s_ = HUGE_VAL, least_token_s_ = HUGE_VAL;

  std::optional<Time> period_began_;
  std::uint32_t arrivals_ = 0, refusals_ = 0;
  double refusals_per_s_ = 0;
  std::uint32_t highest_open_ = 0;  // At the end of a period, while the queue has stood.
  std::uint32_t periods_grown_ = 0;
  bool is_standing_ = false;
  bool is_shedding_ = false;
  Time last_refusal_;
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
