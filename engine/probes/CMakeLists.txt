kvroute_module(probes
  SOURCES prober.cpp
  PUBLIC kvr_http kvr_runtime)
