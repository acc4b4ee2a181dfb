kvroute_module(runtime
  SOURCES shared_router.cpp watchdog.cpp
  PUBLIC kvr_routing kvr_io)
