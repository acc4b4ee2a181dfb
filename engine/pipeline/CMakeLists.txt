kvroute_module(pipeline HOT
  PUBLIC Boost::headers kvr_knowledge kvr_protocol kvr_telemetry)
