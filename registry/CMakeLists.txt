kvroute_module(registry
  SOURCES backlog.cpp estimates.cpp hash.cpp knowledge_index.cpp prefix_cache.cpp prefix_index.cpp
          recent_holders.cpp registry.cpp url.cpp vitals.cpp
  PUBLIC kvr_fingerprint
  PRIVATE ${XXHASH_LIBRARY})
