kvroute_module(plugin_tools
  PUBLIC kvr_admission)
