kvroute_module(fleet
  SOURCES fleet.cpp reloader.cpp
  PUBLIC kvr_knowledge kvr_probes
  PRIVATE kvr_plugin_tools)
