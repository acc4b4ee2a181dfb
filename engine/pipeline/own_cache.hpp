// Keeps a request's KV out of other tenants' reach, in the way that its worker's engine allows.
#pragma once

#include "engine/pipeline/transaction.hpp"

namespace kvroute {

// Whether the next function may change the request's body.
bool has_own_cache(const Transaction& txn);
// Adds a salt to `edits`, or puts a marker into `body`.
void keep_cache_apart(const Transaction& txn, Engine engine, std::string& body, std::vector<MemberEdit>& edits);
// What goes at the head of the request's prompts on an engine that has no salt.
std::string marker_of(const Transaction& txn);

}  // namespace kvroute
