kvroute_module(probes
  SOURCES capability_probe.cpp models.cpp prober.cpp prometheus.cpp
  PUBLIC kvr_http kvr_runtime)
