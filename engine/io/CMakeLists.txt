kvroute_module(io
  SOURCES address.cpp listener.cpp loop.cpp reactor.cpp socket.cpp threads.cpp tls.cpp
  PUBLIC kvr_base Threads::Threads
  PRIVATE Boost::headers OpenSSL::SSL)
