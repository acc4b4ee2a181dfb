kvroute_module(io
  SOURCES loop.cpp socket.cpp threads.cpp
  PUBLIC kvr_base Threads::Threads
  PRIVATE Boost::headers)
