// Which of the workers' models serves a request that has used a name from the config's `models`.
#pragma once

#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// The models to try in turn, with those that have a usable worker first. The transaction must have a rule. If none has
// one, it waits for as long as the rule says, and the result is empty, with the error in the sink, if that was in vain.
io::Task<std::vector<std::string>> choose_models(Transaction& txn, ReplySink& sink, std::uint64_t conversation);

// Whether the rule would have the request wait, as things are now.
bool would_wait_for_model(const Transaction& txn, const std::vector<std::string>& models);

}  // namespace kvroute
