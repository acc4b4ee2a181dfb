kvroute_module(data_plane
  PUBLIC kvr_knowledge kvr_protocol kvr_telemetry
  PRIVATE kvr_probes OpenSSL::Crypto)
