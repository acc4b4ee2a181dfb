kvroute_module(fingerprint
  SOURCES capabilities.cpp compare.cpp json_reader.cpp json_writer.cpp text.cpp validation.cpp
  PUBLIC nlohmann_json::nlohmann_json fmt::fmt
  PRIVATE OpenSSL::Crypto)
