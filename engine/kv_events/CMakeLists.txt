kvroute_module(kv_events
  PUBLIC kvr_dispatch
  PRIVATE kvr_protocol ${ZMQ_LIBRARY} ${MPACK_LIBRARY})
