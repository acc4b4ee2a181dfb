kvroute_module(report
  PUBLIC kvr_base)
