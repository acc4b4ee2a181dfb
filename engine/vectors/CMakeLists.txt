kvroute_module(vectors
  SOURCES vector_index.cpp vector_store.cpp
  PUBLIC kvr_registry Threads::Threads)
target_include_directories(kvr_vectors SYSTEM PRIVATE ${HNSWLIB_INCLUDE})
# Its hand-written prefetches read past their arrays, and we bring our own inner product.
target_compile_definitions(kvr_vectors PRIVATE NO_MANUAL_VECTORIZATION)
