kvroute_module(dispatch
  PUBLIC kvr_routing kvr_io)
