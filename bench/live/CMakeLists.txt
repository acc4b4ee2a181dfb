kvroute_module(live
  SOURCES fleet.cpp kdn_service.cpp prompt_text.cpp replay.cpp worker_service.cpp
  PUBLIC kvr_http kvr_model kvr_report)
