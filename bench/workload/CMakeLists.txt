kvroute_module(workload
  SOURCES generators.cpp trace_file.cpp workload.cpp
  PUBLIC kvr_base
  PRIVATE simdjson::simdjson)
