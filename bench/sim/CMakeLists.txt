kvroute_module(sim
  PUBLIC kvr_config kvr_model kvr_report Threads::Threads)
