kvroute_module(picker HOT
  PUBLIC kvr_config kvr_grpc kvr_http)
target_include_directories(kvr_picker SYSTEM PRIVATE ${PROTOZERO_INCLUDE})
