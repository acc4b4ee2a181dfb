#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "base/histogram.hpp"
#include "engine/telemetry/request_summary.hpp"

namespace kvroute {

// Sums over requests that have ended.
struct Figures {
  std::array<std::uint64_t, kFateNames.size()> fates{};
  std::uint64_t shed = 0;  // Those of the refused for which the fleet was full, and not their tenant over a limit.
  Histogram first_token;   // Of streams.
  Histogram reply;         // The whole time of those that were served.
  std::uint64_t prompt_tokens = 0, cached_tokens = 0, reusable_tokens = 0, recomputed_tokens = 0;
  // Of the first two, those for which the worker has stated its hits. The other hits are predictions.
  std::uint64_t reported_prompt_tokens = 0, reported_cached_tokens = 0;

  std::uint64_t count(Fate fate) const { return fates.at(static_cast<std::size_t>(fate)); }
  std::uint64_t requests() const;
  // "measured", "predicted" or "40% measured".
  std::string source_of_hits() const;
  // What has been added since this was `earlier`.
  Figures since(const Figures& earlier) const;
};

// How long a worker has lately taken, over what its stated costs say. Never below 1.
struct Lateness {
  double ratio = 1;
  std::uint32_t samples = 0;
  Time at;

  void add(double took_s, double nominal_s, Time now);
};

// A worker's streams that have begun.
struct OpenStreams {
  static constexpr std::chrono::seconds kSilence{15};

  std::size_t all = 0, silent = 0;

  // An engine is silent on a stream while it holds a tool call back, but hardly on all of several.
  std::size_t stuck() const { return silent == all && all >= 2 ? all : 0; }
};

struct WorkerFigures : Figures {
  OpenStreams streams, surveyed;  // By the last whole survey, and by the one under way.
  double prefill_s = 0;           // As predicted.
  Lateness begins, writes;        // To a first token or a whole reply, and for each later token.
};

// A way in which requests have ended badly.
struct Mishap {
  Fate fate;
  unsigned status;
  std::string_view code;

  auto operator<=>(const Mishap&) const = default;
};
using Mishaps = std::map<Mishap, std::uint64_t>;
using CountsByName = std::map<std::string, std::uint64_t, std::less<>>;

// What clients have got, by model and by worker. Thread: any.
class Traffic {
 public:
  static constexpr std::size_t kMaxModels = 256;  // The rest, and names that no worker lists, are kOtherName.

  struct Reading {
    Figures all;
    std::map<std::string, Figures, std::less<>> models;
    std::map<std::string, WorkerFigures, std::less<>> workers;
    Mishaps mishaps;
    CountsByName refused_tenants;  // Since they were last forgotten.
  };

  // `model` is the one that it was last tried on. Returns whether a worker or the config has had that name.
  bool add(const RequestSummary& request, UsedName model);
  // Returns them.
  CountsByName forget_refused_tenants();
  // Each open stream is noted once between two of these.
  void end_survey();
  void note_stream(const std::string& worker, bool is_silent);
  // Of this prompt, the share that an earlier one of its conversation has had.
  double note_prompt(const Request& request);
  // Gives the fleet's models and workers figures of zero, and drops those of the workers that have left.
  void follow(const std::set<std::string_view>& models, const std::set<std::string_view>& workers);
  Reading read() const;

 private:
  std::pair<const std::string, Figures>& entry_of(UsedName model);

  mutable std::mutex mutex_;
  Reading sums_;
  // By a hash of a conversation: how many blocks its last prompt had, and part of the hash of the last of them.
  std::vector<std::atomic<std::uint64_t>> last_prompts_ = std::vector<std::atomic<std::uint64_t>>(1U << 15U);
};

}  // namespace kvroute
