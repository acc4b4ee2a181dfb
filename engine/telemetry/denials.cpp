#include "engine/telemetry/denials.hpp"

namespace kvroute {

std::vector<std::string> denials_from_kdns(const Snapshot& snapshot) {
  using Key = std::decay_t<decltype(KvIdentity().key())>;
  Gate gate(snapshot.gate_policy, nullptr);
  std::map<Key, const KdnState*> kdns;
  for (const KdnState& kdn : snapshot.kdns) kdns.emplace(kdn.identity.key(), &kdn);
  std::map<Key, std::string> known;
  std::vector<std::string> reasons;
  for (const WorkerState& worker : snapshot.workers) {
    const auto [found, is_new] = known.try_emplace(worker.identity.key());
    for (auto kdn = kdns.begin(); is_new && found->second.empty() && kdn != kdns.end(); ++kdn) {
      const Ruling ruling = *gate.rule({kdn->second->identity, ""}, {worker.identity, ""}, false);
      if (!ruling.allowed) found->second = fmt::format("KDN {}: {}", kdn->second->spec->id, ruling.reason);
    }
    reasons.push_back(found->second);
  }
  return reasons;
}

Ruling judge_transfer(const WorkerGate& gate, const WorkerState& source, const WorkerState& reader) {
  const Connector connector = reader.spec->transfer.connector;
  if (source.spec->transfer.connector != connector)
    return {Compatibility::incompatible, false, "their connectors differ"};
  return gate.judge(can_do(connector, TransferKind::pull) ? TransferKind::pull : TransferKind::split, connector,
                    {source.identity, source.traits.get()}, {reader.identity, reader.traits.get()});
}

std::vector<std::string> denials_between_workers(const Snapshot& snapshot) {
  const WorkerGate gate(snapshot.gate_policy, nullptr);
  // Boyer and Moore's vote for the majority.
  struct Vote {
    const WorkerState* leader = nullptr;
    std::size_t lead = 0;
  };
  std::map<std::pair<std::string_view, Connector>, Vote> votes;
  // A worker that has yet to be measured is denied too, but only for a moment.
  const auto takes_part = [](const WorkerState& worker) {
    return worker.spec->transfer.connector != Connector::none && worker.traits;
  };
  for (const WorkerState& worker : snapshot.workers) {
    if (!takes_part(worker)) continue;
    Vote& vote = votes[{worker.first_model(), worker.spec->transfer.connector}];
    if (vote.lead == 0) vote.leader = &worker;
    vote.lead =
        vote.leader == &worker || judge_transfer(gate, *vote.leader, worker).allowed ? vote.lead + 1 : vote.lead - 1;
  }
  std::vector<std::string> reasons(snapshot.workers.size());
  for (std::size_t i = 0; i < reasons.size(); ++i) {
    const WorkerState& worker = snapshot.workers[i];
    if (!takes_part(worker)) continue;
    const WorkerState& usual = *votes.at({worker.first_model(), worker.spec->transfer.connector}).leader;
    if (const Ruling ruling = judge_transfer(gate, usual, worker); !ruling.allowed && &usual != &worker)
      reasons[i] = fmt::format("worker {}: {}", usual.spec->id, ruling.reason);
  }
  return reasons;
}

}  // namespace kvroute
