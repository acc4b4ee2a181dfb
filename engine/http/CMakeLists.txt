kvroute_module(http
  PUBLIC kvr_io
  PRIVATE Boost::headers)
