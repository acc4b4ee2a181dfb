// Which of the workers' models serves a request that has used a name from the config's `models`.
#pragma once

#include "engine/pipeline/transaction.hpp"

namespace kvroute {

// Whether a reload has given the request's name a model that it did not stand for, and its client may still use the
// name.
bool has_new_model(const Transaction& txn, std::uint64_t conversation);
// Takes the rule that is in force, with the labels that its tenant now requires, if its client may still use the name.
void follow_rule(Transaction& txn);

// The models to try in turn, with those that have a usable worker first, and what is left of the rule's wait for them.
// The transaction must have a rule.
ModelWait choose_models(const Transaction& txn, std::uint64_t conversation);

// Whether the rule would have the request wait, as things are now.
bool would_wait_for_model(const Transaction& txn, const std::vector<std::string>& models);

}  // namespace kvroute
