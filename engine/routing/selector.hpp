#pragma once

#include "engine/routing/shortlist.hpp"
#include "engine/routing/stages.hpp"

namespace kvroute {

// Finds the pool and the candidates for one request at a time, and turns a strategy's decision into a plan.
class Selector {
 public:
  explicit Selector(RouterState& state) : state_(state) {}

  // Loads context() with the request's candidates. `awaited` is the slot of the worker that it has been waiting for.
  // The pool's stages have then run; Stages::run() describes `shares`.
  std::variant<Pool*, Refusal> load(const Request& request, Duration waited, std::optional<std::uint32_t> awaited,
                                    Time now, std::vector<StageShare>* shares = nullptr);
  // Loads the request that `serving` has loaded, with all of its pool's workers, and runs the stages of `shadow`.
  std::optional<Refusal> load_like(const Selector& serving, Pool& shadow);
  Context& context() { return context_; }
  const Context& context() const { return context_; }
  Stages& stages() { return stages_; }
  // Equal for requests that can use the same workers, as far as can be told from a shortlist.
  std::uint64_t candidates_hash(const Pool& pool) const;
  // Drops the candidates for which `keep` has a 0. Their hash stays as it was.
  void narrow(std::span<const std::uint8_t> keep, const Pool& pool);
  // For the loaded request. Fills in what the strategy has left to the host, and then applies the gate.
  Plan make_plan(const Request& request, const Pool& pool, kvr_decision& decision, Time now);
  // Takes from `workers` those that the filters would not allow the request now.
  void keep_allowed(const Request& request, std::vector<Worker*>& workers, Time now);
  std::variant<Explanation, Refusal> explain(const Request& request, Time now);

  // Call it when a worker joins, leaves or gets a new spec.
  void fleet_changed() { shortlist_.fleet_changed(is_large()); }
  // Candidates that tie take turns by this count.
  void count_placement() { ++placements_; }

 private:
  bool is_large() const { return state_.registry.workers().all().size() > state_.settings.shortlist_above; }
  // Null if the request gets no shortlist.
  Pool* load_shortlist(const Request& request, Duration waited, std::optional<std::uint32_t> awaited, Time now);
  enum class Offer {
    usual,  // Workers that are starting slowly sit some turns out.
    all_sound,
    last_resorts_too,
  };
  std::variant<Pool*, Refusal> load_whole(const Request& request, Duration waited, Offer offer, Time now);
  std::optional<Refusal> run_stages(Pool& pool, Duration waited, std::vector<StageShare>* shares);
  // Health comes after the filters: an ejected worker serves a request that is allowed no other. Null if none does.
  Pool* load_last_resorts(const Request& request, Duration waited, Time now, std::vector<StageShare>* shares);
  bool is_api_lacking(const Request& request, Time now) const;
  Refusal refusal(const Request& request, Lookup::Result result, Time now) const;
  // The max_model_len that a request needs, with a margin for the error of our count.
  double length_needed(const Request& request, const Worker& worker) const;
  void keep_those_that_list_it(const Request& request);
  void keep_those_that_fit(const Request& request);
  // Those that can do nothing without a prefill worker and have none, unless no other candidate is left.
  void drop_stranded_decoders();
  Leg make_leg(const Worker& worker, const Pool& pool) const;
  void add_knowledge(Leg& leg, const Request& request, kvr_decision& decision, Time now);

  RouterState& state_;
  Shortlist shortlist_{state_.registry, state_.changes};
  Context context_{state_.gate, state_.settings.bytes_per_token};
  Stages stages_{state_};
  Pool* stand_in_ = nullptr;  // For the pool that a request gets, during load_like().
  std::vector<Worker*> candidates_;
  std::optional<std::uint64_t> hash_before_narrowing_;
  bool is_whole_pool_ = true;  // Before the stages, the candidates were.
  ModelFit candidates_fit_ = ModelFit::none;
  std::uint64_t placements_ = 0;
};

}  // namespace kvroute
