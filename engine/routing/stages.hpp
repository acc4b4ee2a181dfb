#pragma once

#include "engine/routing/explain.hpp"
#include "engine/routing/state.hpp"

namespace kvroute {

// Runs a pool's stages on one request at a time. They can only take workers away, and add delays to the rest.
class Stages {
 public:
  explicit Stages(RouterState& state) : state_(state) {}

  // Narrows `workers`, which `context` has loaded, and that request's sources. Returns a refusal if no worker is left.
  // With `shares`, it is a rehearsal: nothing is counted, and they get what each stage has done.
  std::optional<Refusal> run(Pool& pool, Context& context, std::vector<Worker*>& workers, Duration waited,
                             std::vector<StageShare>* shares);
  // The names of those that the last run had to do without.
  std::vector<std::string> skipped(const Pool& pool) const;

 private:
  // One leg's run.
  struct Pass {
    Pool& pool;
    Context& context;
    std::vector<Worker*>& workers;
    std::uint32_t leg;
    std::vector<StageShare>* shares;
  };
  struct Conduct {
    bool is_skipped = false, was_asked = false, has_faulted = false, has_effect = false;
  };

  std::optional<Refusal> run_leg(const Pass& pass);
  // Returns whether `call` has given an answer to go by.
  template <class Call>
  bool ask(const Pass& pass, std::size_t position, Call call);
  std::optional<Refusal> filter(const Pass& pass, std::size_t position);
  void score(const Pass& pass, std::size_t position);
  // For a strategy that knows nothing of delays.
  void apply_delays(const Pass& pass);

  RouterState& state_;
  Context others_{state_.gate, state_.settings.bytes_per_token};  // Its candidates are the sources that are none.
  std::vector<Worker*> other_workers_;
  std::array<Conduct, kMaxStages> conduct_;
  std::vector<std::uint8_t> keep_;
  std::vector<double> delays_s_;
};

}  // namespace kvroute
