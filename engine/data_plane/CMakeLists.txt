kvroute_module(data_plane
  SOURCES data_plane.cpp forwarding.cpp relay.cpp
  PUBLIC kvr_knowledge kvr_request)
