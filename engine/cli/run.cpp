#include "engine/cli/run.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {

std::string key_from_environment(const std::string& variable) {
  if (variable.empty()) return "";
  const char* value = std::getenv(variable.c_str());
  if (value == nullptr || trim(value).empty()) throw InputError("--api-key-env: that environment variable is not set");
  return printable(trim(value), 8192);
}

int run_program(const std::string& name, const std::string& description, int argc, char** argv,
                const std::function<void(CLI::App& app, int& status)>& define) {
  CLI::App app(description, name);
  int status = 0;
  try {
    app.set_version_flag("--version", name + " " KVROUTE_VERSION);
    define(app, status);
    app.parse(argc, argv);
    return status;
  } catch (const CLI::RequiredError& error) {
    // A misspelt command leaves none, and is better named than reported as missing.
    const std::vector<std::string> unknown = app.remaining(true);
    fmt::print(stderr, "{}: {}\n\n{}", name, unknown.empty() ? error.what() : "unknown argument " + unknown.front(),
               app.help());
    return 2;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const InputError& error) {
    fmt::print(stderr, "{}: {}\n", name, error.what());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", name, error.what());
    return 1;
  }
}

}  // namespace kvroute
