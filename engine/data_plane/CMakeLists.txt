kvroute_module(data_plane
  SOURCES api_error.cpp data_plane.cpp forwarding.cpp relay.cpp request_json.cpp rewrite.cpp scan.cpp
  PUBLIC kvr_knowledge
  PRIVATE simdjson::simdjson)
