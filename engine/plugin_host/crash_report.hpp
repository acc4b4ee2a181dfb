#pragma once

#include <string_view>

namespace kvroute {

// From now on, a crash inside a call to a plugin writes a line that names both, and then takes its usual course.
void report_plugin_crashes();

// Marks this thread as inside such a call. Both texts must outlive it.
class InsidePlugin {
 public:
  InsidePlugin(std::string_view plugin, std::string_view call);
  InsidePlugin(const InsidePlugin&) = delete;
  InsidePlugin& operator=(const InsidePlugin&) = delete;
  ~InsidePlugin();
};

}  // namespace kvroute
