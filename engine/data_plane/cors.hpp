// Cross-origin resource sharing, by which a browser lets a page from one of the config's origins call the data port.
#pragma once

#include "engine/config/config.hpp"
#include "engine/http/message.hpp"

namespace kvroute {

// Whether it is a browser's question ahead of a request, and ours to answer. A preflight carries no key.
bool is_preflight(const Config& config, const http::Head& head);
http::Response answer_preflight(const Config& config, const http::Head& head);
// The header lines that let the page read any answer to this request.
std::string cors_headers(const Config& config, const http::Head& head);

}  // namespace kvroute
