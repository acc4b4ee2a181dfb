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
  std::uint64_t prompt_tokens = 0, cached_tokens = 0, reusable_tokens = 0, recomputed_tokens = 0;

  std::uint64_t count(Fate fate) const { return fates.at(static_cast<std::size_t>(fate)); }
  std::uint64_t requests() const;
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

struct WorkerFigures : Figures {
  double prefill_s = 0;     // As predicted.
  Lateness begins, writes;  // To a first token or a whole reply, and for each later token.
};

// What clients have got, by model and by worker. Thread: any.
class Traffic {
 public:
  static constexpr std::size_t kMaxModels = 256;  // The rest, and names that no worker lists, are UsageBook::kOther.

  struct Reading {
    Figures all;
    std::map<std::string, Figures, std::less<>> models;
    std::map<std::string, WorkerFigures, std::less<>> workers;
  };

  // `model` is the one that it was last tried on, which `is_listed` if a worker or the config has that name.
  void add(const RequestSummary& request, std::string_view model, bool is_listed);
  // Of this prompt, the share that an earlier one of its conversation has had.
  double note_prompt(const Request& request);
  // Gives the fleet's models and workers figures of zero, and drops those of the workers that have left.
  void follow(const std::set<std::string_view>& models, const std::set<std::string_view>& workers);
  Reading read() const;

 private:
  Figures& figures_of(std::string_view model, bool is_listed);

  mutable std::mutex mutex_;
  Reading sums_;
  // By a hash of a conversation: how many blocks its last prompt had, and part of the hash of the last of them.
  std::vector<std::atomic<std::uint64_t>> last_prompts_ = std::vector<std::atomic<std::uint64_t>>(1U << 15U);
};

}  // namespace kvroute
