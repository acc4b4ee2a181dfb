kvroute_module(config
  PUBLIC kvr_routing kvr_tenancy
  PRIVATE yaml-cpp::yaml-cpp)
