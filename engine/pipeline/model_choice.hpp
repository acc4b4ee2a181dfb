// Which of the workers' models serves a request that has used a name from the config's `models`.
#pragma once

#include "engine/pipeline/transaction.hpp"

namespace kvroute {

// The models to try in turn, with those that have a usable worker first, and what is left of the rule's wait for them.
// The transaction must have a rule.
ModelWait choose_models(const Transaction& txn, std::uint64_t conversation);

// Whether the rule would have the request wait, as things are now.
bool would_wait_for_model(const Transaction& txn, const std::vector<std::string>& models);

}  // namespace kvroute
