kvroute_module(model
  PUBLIC kvr_workload)
