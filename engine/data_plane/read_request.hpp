#pragma once

#include "engine/data_plane/client_call.hpp"

namespace kvroute {

// Reads a client's headers and body. A compressed body is replaced by its content, and a BOM is taken off.
io::Task<std::variant<Scan, ApiError>> read_request(const DataServices& services, const Config& config,
                                                    const Route& route, http::Exchange& exchange);

}  // namespace kvroute
