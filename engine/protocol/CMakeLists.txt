kvroute_module(protocol HOT
  PUBLIC kvr_http kvr_routing
  PRIVATE simdjson::simdjson ZLIB::ZLIB ${ZSTD_LIBRARY})
