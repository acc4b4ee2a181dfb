kvroute_module(request
  SOURCES api_error.cpp long_texts.cpp plain_request.cpp prompt_hash.cpp request_json.cpp rewrite.cpp scan.cpp
          string_end.cpp
  PUBLIC kvr_http kvr_routing
  PRIVATE simdjson::simdjson)
