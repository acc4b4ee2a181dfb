kvroute_module(knowledge
  SOURCES kdn_protocol.cpp kv_loader.cpp refresher.cpp retriever.cpp text_cache.cpp text_source.cpp vector_sync.cpp
  PUBLIC kvr_config kvr_http kvr_runtime kvr_vectors
  PRIVATE simdjson::simdjson)
