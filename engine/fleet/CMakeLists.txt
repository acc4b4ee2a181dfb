kvroute_module(fleet
  PUBLIC kvr_knowledge kvr_probes
  PRIVATE kvr_plugin_tools)
