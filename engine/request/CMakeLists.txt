kvroute_module(request
  PUBLIC kvr_plugin_host kvr_registry)
