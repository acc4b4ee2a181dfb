kvroute_module(io
  PUBLIC kvr_base Threads::Threads
  PRIVATE Boost::headers OpenSSL::SSL)
