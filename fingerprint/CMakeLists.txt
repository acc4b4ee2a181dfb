kvroute_module(fingerprint
  PUBLIC kvr_base)
