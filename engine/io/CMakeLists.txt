kvroute_module(io
  SOURCES loop.cpp socket.cpp threads.cpp tls.cpp
  PUBLIC kvr_base Threads::Threads
  PRIVATE Boost::headers OpenSSL::SSL)
