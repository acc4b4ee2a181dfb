#pragma once

#include "engine/routing/context.hpp"

namespace kvroute {

// What one stage has done for a request, by the ids of workers.
struct StageShare {
  std::string name;
  bool is_skipped = false;  // It has faulted, or is in quarantine.
  std::vector<std::string> removed;
  std::vector<std::pair<std::string, double>> added_s;
};

// What each candidate offers one request, and what the strategy would do with it now.
struct Explanation {
  struct WorkerOffer {
    std::shared_ptr<const WorkerSpec> spec;
    kvr_worker view;
    std::uint32_t cached_tokens;
    double prefill_s;
    Offloaded offloaded;
    bool is_exact;
    double score = 0;
  };
  struct PairOffer {
    Compatibility verdict;
    bool allowed;
    std::string reason;
    Comparison comparison;
    std::uint64_t kv_length;
  };
  struct KdnOffer {
    std::shared_ptr<const KdnSpec> spec;
    std::uint32_t missing;
    std::uint64_t text_length, kv_length;
    std::vector<PairOffer> pairs;  // One per worker.
  };

  struct TransferOffer {
    TransferKind kind;
    std::shared_ptr<const WorkerSpec> source, worker;
    kvr_transfer price;
    Ruling ruling;
  };
  static constexpr std::size_t kMaxTransfers = 1024;

  std::uint32_t prompt_tokens = 0;
  std::vector<WorkerOffer> workers;
  std::vector<KdnOffer> kdns;
  std::vector<TransferOffer> transfers;
  std::vector<StageShare> stages;
  std::optional<Plan> choice;  // Without a booking.
  bool would_wait = false;
  bool has_strategys_scores = false;
};

// The offers of a loaded context.
Explanation explain_offers(Context& context);

}  // namespace kvroute
