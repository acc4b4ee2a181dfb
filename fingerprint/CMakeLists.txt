kvroute_module(fingerprint
  PUBLIC kvr_base
  PRIVATE OpenSSL::Crypto)
