kvroute_module(registry
  PUBLIC kvr_fingerprint)
