// Whom a request is from, what that tenant may ask for, and what keeps it apart from the others.
#pragma once

#include "engine/pipeline/transaction.hpp"

namespace kvroute {

// Nothing if the client has no valid key. The result lasts as long as the config and the head.
std::optional<Principal> authenticate(const Config& config, const http::Head& head);
// Whose key the request has, even if that has expired.
std::optional<Principal> holder_of_key(const Config& config, const http::Head& head);

// For a request that has been parsed. Returns the refusal, or else applies its tenant's policy to it. It takes time by
// the size of the body.
std::optional<ApiError> authorize(Transaction& txn);

// Whether this header of the client's could make a worker overrule that policy.
bool is_overruled(const Transaction& txn, std::string_view header);
// What a worker gets in the place of those.
void add_tenants_headers(const Transaction& txn, std::string& lines);

// Of the workers' models and the config's names, those that this tenant may ask for.
std::vector<std::string> names_on_offer(const Config& config, const Principal& who, std::vector<std::string> models);

}  // namespace kvroute
