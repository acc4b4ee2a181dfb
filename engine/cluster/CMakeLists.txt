kvroute_module(cluster
  PUBLIC kvr_control_plane)
