kvroute_module(report
  SOURCES chart.cpp html.cpp json.cpp summary.cpp table.cpp
  PUBLIC kvr_base)
