kvroute_module(pipeline HOT
  PUBLIC kvr_knowledge kvr_protocol kvr_telemetry
  PRIVATE OpenSSL::Crypto)
