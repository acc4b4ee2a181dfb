kvroute_module(app
  PUBLIC kvr_control_plane
  PRIVATE kvr_data_plane kvr_kv_events kvr_plugin_tools kvr_probes)
