kvroute_module(peers
  PUBLIC kvr_config kvr_dispatch kvr_http)
