#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace kvroute {

struct Consumption {
  std::uint64_t requests = 0;
  std::uint64_t estimated_requests = 0;  // Those whose tokens their worker has not counted.
  std::uint64_t prompt_tokens = 0;       // The cached ones included.
  std::uint64_t cached_tokens = 0;
  std::uint64_t completion_tokens = 0;
  std::uint64_t audio_seconds = 0;

  Consumption& operator+=(const Consumption& other);
};

// What each tenant has used of each model, since start-up. Thread: any.
class UsageBook {
 public:
  // Stands for the names that there is no room for.
  static constexpr std::string_view kOther = "(other)";
  static constexpr std::size_t kMaxUnlistedRows = 100'000;
  static constexpr std::size_t kMaxLabels = 1000;  // Pairs of a tenant and a model that have their own series.

  // A name is listed if it is from the config or from a worker, and so is not just what a client has sent.
  struct Name {
    std::string_view text;
    bool is_listed = false;
  };
  struct Row {
    std::string tenant, model;
    Consumption used;
  };

  void add(Name tenant, Name model, const Consumption& used);
  // Counts a 429.
  void add_refusal(Name tenant);

  // By tenant, and then by model.
  std::vector<Row> rows() const;
  // The same sums under few names, all of them listed, for metrics. A request never moves from one row to another.
  std::vector<Row> labelled_rows() const;
  std::map<std::string, std::uint64_t> refusals() const;

 private:
  using Names = std::pair<std::string, std::string>;
  struct Entry {
    Row row;
    Consumption* labelled;
  };

  Entry& entry_for(Name tenant, Name model);

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_;  // By a hash of both names.
  std::size_t unlisted_rows_ = 0;
  std::map<Names, Consumption> labelled_;
  std::map<std::string, std::uint64_t> refusals_;
};

}  // namespace kvroute
