kvroute_module(telemetry
  PUBLIC kvr_dispatch kvr_tenancy)
