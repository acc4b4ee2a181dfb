kvroute_module(config
  PUBLIC kvr_routing
  PRIVATE yaml-cpp::yaml-cpp)
