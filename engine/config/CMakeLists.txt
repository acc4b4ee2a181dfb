kvroute_module(config
  SOURCES config.cpp document.cpp nodes.cpp overrides.cpp setting.cpp
  PUBLIC kvr_plugin_host
  PRIVATE yaml-cpp::yaml-cpp)
