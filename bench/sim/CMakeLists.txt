kvroute_module(sim
  PUBLIC kvr_model kvr_report kvr_routing Threads::Threads)
