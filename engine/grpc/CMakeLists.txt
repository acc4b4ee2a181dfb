kvroute_module(grpc HOT
  PUBLIC kvr_http
  PRIVATE ${NGHTTP2_LIBRARY})
