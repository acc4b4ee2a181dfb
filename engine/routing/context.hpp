#pragma once

#include "engine/gate/gate.hpp"
#include "engine/plugin_host/plugin.hpp"
#include "engine/routing/knowledge_view.hpp"
#include "engine/routing/label_view.hpp"
#include "engine/routing/prompt_view.hpp"
#include "engine/routing/sources.hpp"
#include "engine/routing/stats.hpp"
#include "kvroute/costs.h"
#include "registry/registry.hpp"

// The ABI's opaque handle: a Context, seen from C.
struct kvr_context {};

namespace kvroute {

template <class Node>
kvr_node node_view(const Node& node) {
  return {node.handle.slot, node.handle.generation, {node.spec->id.data(), node.spec->id.size()}};
}

// One request as a strategy sees it: the candidates, and the answers to its questions, each computed on first use.
// Reused from one decision to the next, so that a decision allocates nothing here.
class Context : public kvr_context {
 public:
  // `bytes_per_token` is the operator's figure, if there is one.
  explicit Context(Gate& gate, std::optional<double> bytes_per_token = {})
      : gate_(gate), bytes_per_token_(bytes_per_token) {}

  // The question half of the host's table.
  static kvr_host queries();

  // `request`, `registry` and the `workers` must stay as they are while this decision lasts.
  void load(const Request& request, Registry& registry, std::span<Worker* const> workers, std::uint64_t placements,
            Time now, Duration waited = {});
  // Where the loaded request stands among those that wait for room.
  struct Standing {
    Duration since_first_try{};
    bool is_behind = false;
    bool waits = false;
  };
  void set_standing(Standing standing) {
    standing_ = standing;
    request_view_.struct_size = 0;
  }
  Standing standing() const { return standing_; }
  // Gives the loaded request other candidates, which serve the same model.
  void set_workers(std::span<Worker* const> workers);
  // Drops the candidates for which `keep` has a 0, here and in `workers`, which must be the loaded ones.
  void narrow(std::vector<Worker*>& workers, std::span<const std::uint8_t> keep);
  // Adds one entry to each candidate's `added_s`.
  void add_delays(std::span<const double> delays_s);
  const PromptView& prompt();
  ModelMatch model() const {
    const ModelRequest asked = request_->model_request();
    return workers_.empty() ? ModelList().match(asked) : workers_.front()->models.match(asked);
  }
  double bytes_per_token() const;
  // The same for a request that is not loaded, in the pool of `worker`.
  double bytes_per_token(const Registry& registry, const Worker& worker, const Request& request) const;

  // The worker that would compute the prompt under this decision, and how much that would be.
  const Worker& prefiller(const kvr_decision& decision);
  Backlog::Sum prefill_of(const kvr_decision& decision);
  // Shows this request as booked there to the ones loaded after it, until clear_tentative().
  void book_tentatively(const kvr_decision& decision);
  void clear_tentative();
  void copy_tentative(const Context& other);
  Forecast predict(const kvr_decision& decision);

  Asking asking() { return {candidates_, this, request_->tenant, now_}; }
  const Request& request() const { return *request_; }
  const Registry& registry() const { return *registry_; }
  // Of its model, in the pool of its candidates.
  ModelEstimates& estimates() const { return *estimates_; }
  Time now() const { return now_; }
  Duration waited() const { return waited_; }
  // The number of streams awaiting their first token at which the worker is known to keep another waiting.
  std::optional<std::uint32_t> busy_at(const Worker& worker) const;
  kvr_worker view_of(const Worker& worker) const;
  Sources& sources() { return sources_; }
  const kvr_candidates& candidates() const { return candidates_; }
  std::span<Worker* const> workers() const { return workers_; }
  const KnowledgeView& knowledge() const { return knowledge_; }
  const LabelView& labels() const { return labels_; }

  const kvr_prefix* prefix();

  // The strategy's score for a candidate. If it has given none, the predicted seconds to the first token stand in,
  // with the delay that stages have added.
  double score(std::uint32_t worker);
  double first_token_s(std::uint32_t worker) { return worker_views_[worker].backlog_s + prefix()->prefill_s[worker]; }
  bool has_scores() const { return !scores_.empty(); }
  // The host decides in the strategy's place, until the next request is loaded.
  void fall_back() {
    scores_.clear();
    has_fallen_back_ = true;
  }
  bool has_fallen_back() const { return has_fallen_back_; }
  // The chosen candidate, and then the best few of the others.
  std::vector<Candidate> leading(std::uint32_t chosen);

  // On the candidate where it is shortest.
  double least_prefill_s() { return *std::min_element(prefix()->prefill_s, prefix()->prefill_s + workers_.size()); }

  // The host's own choices: the fewest in flight; the best text coverage, then the most KV that the worker can use.
  // Ties take turns.
  std::uint32_t least_inflight() const;
  std::uint32_t best_kdn(std::uint32_t worker);

  // What to ask the gate about two of the candidates.
  Gate::Question question(std::uint32_t kdn, std::uint32_t worker) const {
    return {*request_, *knowledge_.kdns()[kdn], knowledge_.items(kdn), *workers_[worker]};
  }
  Gate::Answer assess(std::uint32_t kdn, std::uint32_t worker) const { return gate_.assess(question(kdn, worker)); }

 private:
  struct Pairs {
    kvr_pairs view{};  // Its struct_size is 0 until it is asked for.
    std::vector<double> bandwidth_mbps, latency_ms;
    std::vector<std::uint8_t> verdict;
    std::vector<std::uint64_t> kv_length;
  };

  struct Tentative {
    Backlog::Sum all, streams;
  };

  Tentative tentative_of(const Worker& worker) const {
    return worker.handle.slot < tentative_.size() ? tentative_[worker.handle.slot] : Tentative();
  }

  void show_workers(std::span<Worker* const> workers);
  const kvr_request* request_view();
  const kvr_transfer* transfer(std::uint32_t kind, std::uint32_t source, std::uint32_t worker);
  const kvr_pairs* pairs(std::uint32_t kdn);
  const kvr_blocks* blocks();
  const kvr_curve* curve(std::uint32_t index);
  double reply_tokens() const;
  const kvr_eviction* eviction(std::uint32_t worker);
  double return_chance(std::uint32_t ending, double idle_s, double within_s) const;

  Gate& gate_;
  std::optional<double> bytes_per_token_;
  std::vector<Tentative> tentative_;  // By slot.
  std::vector<std::uint32_t> tentative_slots_;
  Duration waited_{};
  Standing standing_;

  const Request* request_ = nullptr;
  Time now_;
  std::span<Worker* const> workers_;
  Registry* registry_ = nullptr;
  ModelEstimates* estimates_ = nullptr;
  std::vector<Kdn*> open_kdns_;  // To the request's tenant.
  KnowledgeView knowledge_;
  LabelView labels_;
  PromptView prompt_;
  bool has_prompt_ = false;

  kvr_candidates candidates_{};
  std::vector<kvr_worker> worker_views_;
  std::vector<const kvr_worker*> worker_pointers_;
  std::vector<kvr_kdn> kdn_views_;
  std::vector<const kvr_kdn*> kdn_pointers_;
  kvr_request request_view_{};
  kvr_blocks blocks_view_{};
  kvr_prefix prefix_view_{};
  std::vector<std::uint32_t> cached_tokens_, sharers_, host_tokens_, storage_tokens_;
  std::vector<std::uint8_t> is_exact_;
  std::vector<double> work_s_, prefill_s_, scores_;
  bool has_fallen_back_ = false;
  std::vector<std::int8_t> adapter_resident_;
  std::vector<Pairs> pairs_;  // By candidate KDN.
  kvr_curve curve_view_{};
  kvr_eviction eviction_view_{};
  std::vector<PrefixCache::Victim> victims_;
  std::vector<kvr_victim> victim_views_;
  Sources sources_{*this, gate_.between_workers()};
  kvr_transfer transfer_view_{};
};

}  // namespace kvroute
