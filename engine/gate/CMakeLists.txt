kvroute_module(gate
  PUBLIC kvr_request)
