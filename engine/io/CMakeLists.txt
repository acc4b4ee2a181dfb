kvroute_module(io
  SOURCES frames.cpp loop.cpp socket.cpp threads.cpp tls.cpp
  PUBLIC kvr_base Threads::Threads
  PRIVATE Boost::headers OpenSSL::SSL)
