kvroute_module(grpc HOT
  PUBLIC kvr_io
  PRIVATE ${NGHTTP2_LIBRARY})
