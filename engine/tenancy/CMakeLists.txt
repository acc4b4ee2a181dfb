kvroute_module(tenancy
  PUBLIC kvr_base)
