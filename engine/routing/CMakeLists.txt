kvroute_module(routing HOT
  PUBLIC kvr_plugin_host kvr_registry
  PRIVATE Boost::headers)
