kvroute_module(registry HOT
  PUBLIC kvr_fingerprint)
