kvroute_module(knowledge
  SOURCES kdn_protocol.cpp kv_loader.cpp refresher.cpp text_cache.cpp text_source.cpp
  PUBLIC kvr_config kvr_http kvr_runtime
  PRIVATE simdjson::simdjson)
