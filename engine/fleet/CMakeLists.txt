kvroute_module(fleet
  SOURCES discovery.cpp endpoint_slices.cpp fleet.cpp reloader.cpp
  PUBLIC kvr_knowledge kvr_probes
  PRIVATE kvr_plugin_tools)
