kvroute_module(membership
  PUBLIC kvr_config kvr_dispatch kvr_http)
