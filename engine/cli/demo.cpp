#include <unistd.h>

#include <system_error>

#include "base/files.hpp"
#include "engine/cli/commands.hpp"

namespace kvroute {

int run_demo(bool once) {
  const std::string script = install_prefix() + "/share/kvroute/demo.bash", programs = install_prefix() + "/bin";
  execlp("bash", "bash", script.c_str(), programs.c_str(), once ? "--once" : nullptr, nullptr);
  throw std::system_error(errno, std::generic_category(), "the demo needs bash");
}

}  // namespace kvroute
