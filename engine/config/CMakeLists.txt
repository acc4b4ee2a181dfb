kvroute_module(config
  SOURCES cacheroute_environment.cpp capability_file.cpp cluster.cpp config.cpp document.cpp live_config.cpp network.cpp nodes.cpp
          overrides.cpp pools.cpp setting.cpp traffic.cpp
  PUBLIC kvr_routing
  PRIVATE yaml-cpp::yaml-cpp)
