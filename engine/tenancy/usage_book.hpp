#pragma once

#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "engine/tenancy/tally.hpp"

namespace kvroute {

// Days since 1970, in UTC.
using Day = std::uint32_t;
inline constexpr double kSecondsOfDay = 86400;
inline Day day_of(double unix_s) { return static_cast<Day>(unix_s / kSecondsOfDay); }

// What each tenant has used with each key and model, on all routers that have heard of each other, and how much of it
// today. Thread: any.
//
// A row is the sum of its shares, and a share is what one run of a router has counted on one day. Only that router adds
// to it, so whoever has two copies keeps the higher counts, and a share may be told twice, late or by a third router.
// After a few days, a row's shares are closed into one, so that restarts do not make it grow.
class UsageBook {
 public:
  static constexpr std::size_t kMaxUnlistedRows = 100'000;  // That this router begins.
  static constexpr std::size_t kMaxRows = 400'000,
                               kMaxSharesOfRow = 4096;  // Beyond these, others' shares are left out.
  static constexpr Day kOpenDays = 7;

  struct Names {
    std::string tenant, key, model;
  };
  struct Row {
    Names names;
    Tally tally;
  };
  struct Share {
    Names names;
    bool is_listed = false;
    std::uint64_t router = 0;  // 0 for the closed share, which has all the days up to and with `day`.
    Day day = 0;
    std::int64_t since = 0;  // The Unix time from which its book has counted.
    Tally tally;
  };

  // `router` is not 0, and names this run of this router.
  UsageBook(std::uint64_t router, double unix_s) : router_(router), since_(static_cast<std::int64_t>(unix_s)) {}

  void add(UsedName tenant, std::string_view key, UsedName model, const Tally& tally, Day today);
  // The tokens that it has been charged.
  std::uint64_t charged_on(Day today, UsedName tenant) const;
  // One for each tenant, key and model, in no order.
  std::vector<Row> rows() const;
  std::int64_t since() const;

  void merge(const Share& share, Day today);
  std::vector<Share> shares() const;
  // While it is publishing, it notes which of its own shares have changed.
  std::vector<Share> take_changed(bool keep_publishing);
  // Rises with every change.
  std::uint64_t revision() const;

 private:
  struct Part {
    std::uint64_t router;
    Day day;
    Tally tally;
  };
  struct Entry {
    Names names;
    bool is_listed = false;
    std::vector<Part> parts = {{0, 0, {}}};  // The first is the closed one.

    void close_through(Day day);
    Part& part(std::uint64_t router, Day day);
    Share share(const Part& of, std::int64_t from) const {
      return {names, is_listed, of.router, of.day, from, of.tally};
    }
  };
  struct Charged {
    Day day = 0;
    std::unordered_map<std::uint64_t, std::uint64_t> tokens;  // By a hash of the tenant's name.
  };

  Entry& own_entry(UsedName tenant, std::string_view key, UsedName model);
  Entry& new_entry(std::uint64_t id, Names names, bool is_listed);
  static std::uint64_t charged_as(UsedName tenant, const Charged& day);
  void charge(UsedName tenant, Day day, std::uint64_t tokens);

  const std::uint64_t router_;
  mutable std::mutex mutex_;
  std::int64_t since_;
  std::unordered_map<std::uint64_t, Entry> entries_;  // By a hash of their names.
  std::size_t unlisted_rows_ = 0;
  std::array<Charged, 2> charged_;  // By the day's parity, since another router's midnight may come first.
  std::uint64_t revision_ = 0;
  bool is_publishing_ = false;
  std::unordered_set<const Entry*> changed_;
};

}  // namespace kvroute
