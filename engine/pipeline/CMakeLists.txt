kvroute_module(pipeline
  PUBLIC kvr_knowledge kvr_protocol kvr_telemetry
  PRIVATE OpenSSL::Crypto)
