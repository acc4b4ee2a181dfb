kvroute_module(server
  PUBLIC kvr_config
  PRIVATE kvr_cluster kvr_data_plane)
