kvroute_module(probes
  PUBLIC kvr_config kvr_http kvr_dispatch)
