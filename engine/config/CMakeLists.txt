kvroute_module(config
  PUBLIC kvr_request kvr_tenancy
  PRIVATE yaml-cpp::yaml-cpp)
