kvroute_module(registry
  SOURCES backlog.cpp engine_state.cpp hash.cpp knowledge_index.cpp models.cpp prefix_cache.cpp prefix_index.cpp
          recent_holders.cpp registry.cpp url.cpp vitals.cpp
          estimates/cache_correction.cpp estimates/cost_correction.cpp estimates/learner.cpp estimates/token_sizes.cpp
          estimates/usage_audit.cpp
  PUBLIC kvr_fingerprint
  PRIVATE ${XXHASH_LIBRARY})
