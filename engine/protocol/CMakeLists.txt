kvroute_module(protocol
  SOURCES api_error.cpp content_encoding.cpp content_parts.cpp dialect.cpp json_body.cpp long_texts.cpp multipart.cpp
          plain_request.cpp prompt_writer.cpp response_histories.cpp rewrite.cpp routes.cpp scan.cpp stream_decoder.cpp
          string_end.cpp whole_reply_decoder.cpp
          dialects/chat.cpp dialects/completions.cpp dialects/generate.cpp dialects/messages.cpp dialects/other.cpp
          dialects/responses.cpp
  PUBLIC kvr_http kvr_routing
  PRIVATE simdjson::simdjson ZLIB::ZLIB ${ZSTD_LIBRARY})
