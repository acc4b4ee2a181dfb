kvroute_module(pipeline HOT
  PUBLIC Boost::headers kvr_knowledge kvr_probes kvr_protocol kvr_telemetry)
