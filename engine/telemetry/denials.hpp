// Which workers the gate keeps from KV that is made elsewhere.
#pragma once

#include "engine/telemetry/snapshot.hpp"

namespace kvroute {

// Each is by worker, as in the snapshot: a reason that names the other node, or empty.
std::vector<std::string> denials_from_kdns(const Snapshot& snapshot);
// Against what most workers of the same model and connector are like.
std::vector<std::string> denials_between_workers(const Snapshot& snapshot);

Ruling judge_transfer(const WorkerGate& gate, const WorkerState& source, const WorkerState& reader);

}  // namespace kvroute
