kvroute_module(sim
  PUBLIC kvr_admission kvr_config kvr_model kvr_report Threads::Threads
  PRIVATE kvr_protocol)
