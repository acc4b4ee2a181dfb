#pragma once

#include <functional>
#include <string>

namespace CLI {
class App;
}

namespace kvroute {

// The key in the variable that --api-key-env named; empty if it named none. Throws InputError if it is not set.
std::string key_from_environment(const std::string& variable);

// Parses the command line that `define` describes. A command's callback sets `status`. Returns the exit status: 0 for
// success, 1 for a negative result or a failure, 2 for bad usage or bad input.
int run_program(const std::string& name, const std::string& description, int argc, char** argv,
                const std::function<void(CLI::App& app, int& status)>& define);

}  // namespace kvroute
