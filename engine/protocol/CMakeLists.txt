kvroute_module(protocol HOT
  PUBLIC kvr_http kvr_gate
  PRIVATE simdjson::simdjson ZLIB::ZLIB ${ZSTD_LIBRARY})
