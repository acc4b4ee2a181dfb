kvroute_module(http HOT
  PUBLIC kvr_io
  PRIVATE Boost::headers)
