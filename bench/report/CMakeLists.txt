kvroute_module(report
  SOURCES summary.cpp table.cpp
  PUBLIC kvr_base)
