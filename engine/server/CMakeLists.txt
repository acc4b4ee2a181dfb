kvroute_module(server
  SOURCES server.cpp
  PUBLIC kvr_config
  PRIVATE kvr_control_plane kvr_data_plane)
