kvroute_module(request
  PUBLIC kvr_engines kvr_plugin_host kvr_registry)
