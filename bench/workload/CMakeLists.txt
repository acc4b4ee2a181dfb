kvroute_module(workload
  SOURCES generators.cpp workload.cpp
  PUBLIC kvr_base)
