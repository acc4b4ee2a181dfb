#pragma once

#include "engine/gate/worker_gate.hpp"
#include "engine/routing/plan.hpp"

namespace kvroute {

class Context;

// The workers that could give KV for a context's request, and the price of each transfer from them.
class Sources {
 public:
  struct Move {
    TransferKind kind;
    std::uint32_t source;
    kvr_transfer price;
  };

  Sources(Context& context, WorkerGate& gate) : context_(context), gate_(gate) {}

  // Call it when the request or the candidates change.
  void reset() { view_.struct_size = 0; }
  // The workers that are no candidates, and could give KV: those that only prefill, and those that drain.
  void find_others(std::vector<Worker*>& out) const;
  // Of those, only the candidates of `allowed` may then be used, with the delays that they have there.
  void allow_only(const Context& allowed) {
    allowed_ = &allowed;
    reset();
  }
  void allow_all() { allowed_ = nullptr; }
  const kvr_sources& view();
  // Call view() first.
  const Worker& worker(std::uint32_t source) const { return *workers_[source]; }

  // Nothing if the two cannot do that, or it would gain nothing. `reader` is a candidate.
  std::optional<Move> offer(TransferKind kind, std::uint32_t source, std::uint32_t reader);
  const Ruling& ruling(const Move& move, std::uint32_t reader) {
    return gate_.assess(question(move.kind, move.source, reader));
  }
  // The move that the decision names, if the gate allows it.
  std::optional<Move> named_by(const kvr_decision& decision);
  // The same, or the host's own choice where the decision leaves it open or its worker cannot do without one.
  std::optional<Move> settle(const kvr_decision& decision);
  bool has_prefill_for(std::uint32_t reader);
  // Nothing if the gate denies it.
  std::optional<Incoming> grant(const Move& move, std::uint32_t reader);
  // For a request that has been placed without a transfer. Returns the reason, if one was denied.
  std::string count_denial(std::uint32_t reader);

 private:
  bool can_move_kv() const;
  bool can_give(const Worker& worker) const;
  void find_workers();
  WorkerGate::Question question(TransferKind kind, std::uint32_t source, std::uint32_t reader) const;
  bool may_give(TransferKind kind, std::uint32_t source, const Worker& reader) const;
  std::uint32_t moved_tokens(std::uint32_t gained, std::uint32_t source) const;
  std::optional<Move> quickest(std::uint32_t reader);

  Context& context_;
  WorkerGate& gate_;
  kvr_sources view_{};  // Its struct_size is 0 until it is asked for.
  const Context* allowed_ = nullptr;
  std::vector<Worker*> workers_;
  std::vector<kvr_worker> views_;
  std::vector<const kvr_worker*> pointers_;
  std::vector<std::uint32_t> cached_tokens_;
  std::vector<double> work_s_, prefill_s_;
  std::vector<std::uint8_t> can_prefill_, is_computed_;
};

}  // namespace kvroute
