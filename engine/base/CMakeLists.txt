kvroute_module(base
  SOURCES files.cpp heap.cpp histogram.cpp log.cpp random_hex.cpp suggest.cpp
  PUBLIC kvr_registry fmt::fmt
  PRIVATE spdlog::spdlog)
