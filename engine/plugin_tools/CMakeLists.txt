kvroute_module(plugin_tools
  SOURCES child.cpp conformance.cpp drill.cpp exports.cpp scaffold.cpp
  PUBLIC kvr_routing)
