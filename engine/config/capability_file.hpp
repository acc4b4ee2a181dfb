#pragma once

#include "fingerprint/capabilities.hpp"

namespace kvroute {

// A JSON or YAML capability file, not yet validated. Throws InputError.
Json read_capability_document(const std::string& path);
// Throws InputError with a line for each bad field, each opening with `label`.
CapabilitiesPtr checked_capabilities(const Json& document, const std::string& label);
CapabilitiesPtr read_capability_file(const std::string& path);

}  // namespace kvroute
