kvroute_module(telemetry
  PUBLIC kvr_config kvr_dispatch kvr_http)
