kvroute_module(fingerprint
  SOURCES json_reader.cpp json_writer.cpp
  PUBLIC nlohmann_json::nlohmann_json fmt::fmt)
