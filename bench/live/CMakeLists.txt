kvroute_module(live
  PUBLIC kvr_http kvr_model kvr_report ${ZMQ_LIBRARY}
  PRIVATE kvr_probes kvr_protocol)
