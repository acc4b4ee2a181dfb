kvroute_module(model
  SOURCES block_cache.cpp worker_model.cpp
  PUBLIC kvr_workload)
