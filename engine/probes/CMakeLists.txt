kvroute_module(probes
  SOURCES capability_probe.cpp engine_metrics.cpp models.cpp prober.cpp prometheus.cpp
  PUBLIC kvr_config kvr_http kvr_runtime)
