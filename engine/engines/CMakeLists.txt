kvroute_module(engines
  PUBLIC kvr_registry)
