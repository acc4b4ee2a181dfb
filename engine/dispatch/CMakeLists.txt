kvroute_module(dispatch HOT
  PUBLIC kvr_routing kvr_io)
