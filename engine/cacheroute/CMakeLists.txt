kvroute_module(cacheroute
  PUBLIC kvr_control_plane kvr_pipeline)
