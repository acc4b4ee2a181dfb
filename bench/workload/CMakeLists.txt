kvroute_module(workload
  PUBLIC kvr_registry
  PRIVATE simdjson::simdjson)
