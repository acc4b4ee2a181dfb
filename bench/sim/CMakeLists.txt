kvroute_module(sim
  SOURCES cluster.cpp experiment.cpp pooled.cpp replicas.cpp routed.cpp setting.cpp
  PUBLIC kvr_model kvr_report kvr_routing Threads::Threads)
