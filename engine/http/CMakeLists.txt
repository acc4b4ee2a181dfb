kvroute_module(http
  SOURCES client.cpp lines.cpp message.cpp reader.cpp server.cpp spare_strings.cpp
  PUBLIC kvr_io
  PRIVATE Boost::headers)
