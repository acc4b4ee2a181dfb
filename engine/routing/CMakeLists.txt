kvroute_module(routing HOT
  PUBLIC kvr_gate)
