kvroute_module(picker HOT
  PUBLIC kvr_config kvr_grpc)
target_include_directories(kvr_picker SYSTEM PRIVATE ${PROTOZERO_INCLUDE})
