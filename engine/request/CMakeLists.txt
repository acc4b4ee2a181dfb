kvroute_module(request
  SOURCES api_error.cpp plain_request.cpp prompt_hash.cpp request_json.cpp rewrite.cpp scan.cpp
  PUBLIC kvr_http kvr_routing
  PRIVATE simdjson::simdjson)
