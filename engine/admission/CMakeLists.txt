kvroute_module(admission HOT
  PUBLIC kvr_routing)
