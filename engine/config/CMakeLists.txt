kvroute_module(config
  SOURCES cacheroute_environment.cpp capability_file.cpp config.cpp document.cpp network.cpp nodes.cpp overrides.cpp setting.cpp
  PUBLIC kvr_routing
  PRIVATE yaml-cpp::yaml-cpp)
