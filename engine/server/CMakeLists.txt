kvroute_module(server
  SOURCES server.cpp
  PUBLIC kvr_config
  PRIVATE kvr_cluster kvr_data_plane)
