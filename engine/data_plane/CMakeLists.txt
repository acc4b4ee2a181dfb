kvroute_module(data_plane
  PUBLIC kvr_pipeline
  PRIVATE kvr_probes)
