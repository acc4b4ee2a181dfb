kvroute_module(dispatch HOT
  PUBLIC kvr_admission kvr_io)
