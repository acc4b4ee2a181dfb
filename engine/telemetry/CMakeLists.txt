kvroute_module(telemetry
  SOURCES metrics.cpp recorder.cpp snapshot.cpp
  PUBLIC kvr_runtime
  PRIVATE OpenSSL::Crypto)
