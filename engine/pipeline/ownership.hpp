// What a request leaves on a worker, other than KV, belongs to its tenant: media, sessions, responses, files, jobs and
// streams. Where the client chooses the name, the worker gets it with the tenant's tag in front. Where the worker
// does, the router remembers whose it is.
#pragma once

#include "engine/pipeline/transaction.hpp"

namespace kvroute {

// With this header, llama.cpp keeps a stream for later.
inline constexpr std::string_view kStreamNameHeader = "X-Conversation-Id";

// For a request that has been parsed. Returns the refusal if it names what is not its tenant's, or else tags its names.
// It takes time by the size of the body.
std::optional<ApiError> keep_to_own_things(Transaction& txn);

// Whether it asks for a list of objects, or for the state of streams, of which it may see only its own.
bool is_listing(const Transaction& txn);
bool is_lookup(const Transaction& txn);

// The seed for the hashes of the ids of its tenant's things.
std::uint64_t owner_of_ids(const Transaction& txn);
std::string tagged(const Transaction& txn, std::string_view name);
// For each id, whether it is of one of the tenant's objects.
std::vector<bool> are_own(const Transaction& txn, std::span<const std::string> ids);
// Remembers the objects that a good reply has named, and the stream that it is kept as.
void note_own_things(const Transaction& txn, const ReplyFacts& facts);

}  // namespace kvroute
