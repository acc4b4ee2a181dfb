#pragma once

#include <map>

#include "registry/estimates/shared_costs.hpp"
#include "registry/estimates/usage.hpp"
#include "registry/registry.hpp"

namespace kvroute {

// What the router expected of a request when it placed it, in its own count of tokens.
struct Prediction {
  Api api = Api::chat;
  std::string model;        // The canonical name.
  bool saw_prompt = false;  // Otherwise the engine has read more, or something else, and nothing is learned.
  bool loaded_kv = false;
  bool waited_for_slot = false;
  bool may_wait_for_memory = false;
  std::uint64_t bytes = 0;  // 0 if the prompt was token ids.
  std::uint32_t tokens = 0;
  std::uint32_t cached_tokens = 0;
  std::uint64_t context_tokens = 0;        // Of the requests that were there before it.
  std::optional<std::uint64_t> hit_depth;  // See CacheCorrection. Nothing unless the worker had computed that prefix.
  bool rest_was_evicted = false;
  std::uint32_t earlier_tokens = 0;  // Of the turn that it continues.
  double cache_factor = 1;
  bool is_exact = false;
  Offloaded offloaded;
  // The boundaries whose positions its usage tells, and the token position at which its hit should end.
  std::optional<Boundary> preamble, end;
  std::optional<TokenPositions::Position> position;
};

// What the router's own clock saw of it.
struct Timing {
  Duration whole{};
  std::optional<Duration> to_first_token;  // Of a stream, as is the next.
  std::optional<Duration> as_oldest;       // The part of that in which no earlier prefill was ahead of it.
  WorkMeter::Reading at_start, at_first_token;
  bool ended_in_overload = false;
  std::optional<WorkMeter::Reading> at_end;  // Of a reply that came to its end.
};

// Holds each finished request against its prediction, and corrects the estimates: the size of a token, and a worker's
// cache size and costs. What one worker shows is shared only with workers of its pool that serve its model.
class Learner {
 public:
  // Whether `part` of a prompt's `tokens` is more than block edges, the chat template or a cached reply could be.
  static bool tells_of_cache(double part, double tokens) { return part >= std::max(0.2 * tokens, 256.0); }

  explicit Learner(Registry& registry) : registry_(registry) {}

  void learn(Worker& worker, const Prediction& prediction, Usage usage, const Timing& timing);

 private:
  void learn_positions(Worker& worker, const Prediction& prediction, std::uint32_t tokens, const Usage& usage);
  void learn_cache_size(Worker& worker, const Prediction& prediction, double error);
  void learn_costs(Worker& worker, const Prediction& prediction, std::optional<double> reported_cached,
                   const Usage& usage, const Timing& timing);
  void learn_steps(Worker& worker, const Usage& usage, const Timing& timing);
  void add_sample(Worker& worker, const CostSample& sample);
  void forget_kinds_without_workers();

  Registry& registry_;
  // The pool, the model and the stated costs.
  using Kind = std::tuple<std::uint32_t, std::string, std::optional<CostModel>>;
  std::map<Kind, SharedCosts, std::less<>> costs_;
  std::size_t samples_ = 0;
};

}  // namespace kvroute
