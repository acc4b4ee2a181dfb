kvroute_module(routing
  PUBLIC kvr_plugin_host kvr_registry
  PRIVATE Boost::headers)
