kvroute_module(registry
  SOURCES hash.cpp knowledge_index.cpp registry.cpp url.cpp
  PUBLIC kvr_fingerprint
  PRIVATE ${XXHASH_LIBRARY})
