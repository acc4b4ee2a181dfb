#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <span>

#include "engine/request/request.hpp"
#include "kvroute/strategy.h"

namespace kvroute {

// Shares the workers of one model among tenants, by weight and in seconds of work. Each tenant has a *clock*: the work
// that it has been given, over its weight. While the workers have enough to do, requests stand in their tenant's
// *line*, and the line with the earliest clock goes next. The strategy then chooses the worker as it always does, so a
// conversation stays with its cache. docs/tenants.md gives the reasons.
class FairShares : public std::enable_shared_from_this<FairShares> {
  struct Account;

 public:
  // The workers that could serve a request, and what it would ask of them.
  struct Outlook {
    std::span<const kvr_worker* const> workers;
    std::size_t pool_size = 1;  // Above their number if they are a shortlist.
    double prefill_s = 0;
    std::uint32_t tokens = 0;
  };

  // One request's part in the accounts, for as long as it lives. An empty one counts nowhere.
  class Stake {
   public:
    Stake() = default;
    Stake(Stake&& other) noexcept = default;
    Stake& operator=(Stake&& other) noexcept;
    ~Stake() { leave(); }

    explicit operator bool() const { return owner_ != nullptr; }
    const std::shared_ptr<FairShares>& shares() const { return owner_; }
    // The same for all of a tenant's requests to these workers.
    std::uint64_t line() const;
    bool has_stood_in_line() const { return has_stood_in_line_; }

    // For a request that has just come, and for the first of a line.
    bool may_skip_line(const Outlook& outlook) const;
    bool may_leave_line(const Outlook& outlook, Time now) const;
    // From 0 to 1: how much of an overload is its tenant's doing.
    double blame() const;
    // Its rank among those that wait for room in a cache, if it were to join them now. A retry has had its turn.
    double room_turn(bool is_retry) const;

    // The steps of its way. It is charged when it is let in, and again as more becomes known.
    void stand_in_line() { move_to(Stage::in_line); }
    void let_in(double prefill_s);
    void deferred() { move_to(Stage::deferred); }
    // Returns its turn.
    double wait_for_room(bool is_retry, std::uint32_t tokens);
    void placed(double prefill_s, bool streamed, Time now);
    void first_token() { move_to(Stage::running); }
    // `decode_s` is its part of the steps that have written its reply.
    void finished(double decode_s);

   private:
    friend class FairShares;
    enum class Stage : std::uint8_t { none, in_line, deferred, in_room, prefilling, running };

    void move_to(Stage stage);
    void count(std::int32_t change);
    void charge(double prefill_s, double decode_s);
    void leave();

    std::shared_ptr<FairShares> owner_;
    Account* account_ = nullptr;
    std::int32_t priority_ = 0;
    Stage stage_ = Stage::none;
    bool has_stood_in_line_ = false;
    double prefill_s_ = 0, decode_s_ = 0;  // As charged.
    double room_turn_ = 0;
  };

  // `lines` numbers the lines of all models.
  explicit FairShares(std::uint64_t& lines) : line_numbers_(lines) {}

  [[nodiscard]] Stake join(const Request& request, const Outlook& outlook, Time now);
  bool has_lines() const { return !order_.empty(); }
  // Whose turn it is. There must be lines.
  std::uint64_t next_line() const { return std::get<2>(*order_.begin()); }
  // The length of the line that is longest for its weight, over that weight, and its number. There must be lines.
  std::pair<double, std::uint64_t> longest_line() const;

 private:
  using Turn = std::tuple<std::int32_t, double, std::uint64_t,
                          const Account*>;  // The best priority in a line, its clock, its number.
  struct Account {
    std::string tenant;
    std::uint64_t line = 0;
    double weight = 0;
    double clock = 0;
    Time seen;
    std::int32_t open = 0, in_line = 0, in_room = 0;
    std::map<std::int32_t, std::int32_t> priorities;  // How many in its line have each.
    double usual_prefill_s = 0, usual_decode_s = 0;
    double excess_s = 0;  // The work that it has offered, less what the workers could have done with plenty to spare.
    double room_clock = 0;

    Turn turn() const { return {priorities.begin()->first, clock, line, this}; }
  };

  Account& account_of(const Request& request, Time now);
  // 0 unless the account is a flood's.
  std::size_t workers_to_keep_clear(const Account& account, const Outlook& outlook) const;
  bool leaves_headroom(const Account& account, const Outlook& outlook, Time now) const;

  std::uint64_t& line_numbers_;
  std::list<Account> accounts_;  // Of the tenants that have lately had a request, the longest silent first.
  std::unordered_map<std::string_view, std::list<Account>::iterator> by_tenant_;
  std::set<Turn> order_;
  double clock_ = 0, room_clock_ = 0;  // Of the tenants that were last served.
  // Of all accounts, of those with a request open, and of those with a line.
  double weight_ = 0, open_weight_ = 0, line_weight_ = 0;
  std::int32_t open_ = 0, in_line_ = 0, deferred_ = 0;
  // Of the requests that have stood in line: the streams without a first token, and when the last prefill should end.
  std::int32_t prefilling_ = 0;
  Time prefilling_until_;
  double light_prefill_s_ = 0;  // What is usual for a request that passes the lines.
};

}  // namespace kvroute
