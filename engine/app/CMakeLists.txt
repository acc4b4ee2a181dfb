kvroute_module(app
  PUBLIC kvr_cacheroute
  PRIVATE kvr_data_plane kvr_kv_events kvr_picker kvr_plugin_tools kvr_probes)
