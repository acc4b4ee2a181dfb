kvroute_module(telemetry
  PUBLIC kvr_dispatch
  PRIVATE OpenSSL::Crypto)
