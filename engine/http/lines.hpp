#pragma once

#include "engine/http/client.hpp"

namespace kvroute::http {

// Passes on each line of a reply that goes on for long, until it ends, `take` returns false, nothing comes for
// `timeout` or a line is over 64 MiB.
io::Task<io::Fault> read_lines(Client::Reply& reply, Duration timeout, io::Cancel* cancel,
                               const std::function<bool(std::string_view line)>& take);

}  // namespace kvroute::http
