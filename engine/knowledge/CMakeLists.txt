kvroute_module(knowledge
  PUBLIC kvr_config kvr_dispatch kvr_http
  PRIVATE simdjson::simdjson)
target_include_directories(kvr_knowledge SYSTEM PRIVATE ${HNSWLIB_INCLUDE})
# hnswlib's hand-written prefetches read past their arrays, and we bring our own inner product.
target_compile_definitions(kvr_knowledge PRIVATE NO_MANUAL_VECTORIZATION)
