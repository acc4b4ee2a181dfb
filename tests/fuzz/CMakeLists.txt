kvroute_module(fuzz
  SOURCES entry.cpp targets.cpp
  PUBLIC kvr_knowledge kvr_kv_events kvr_peers kvr_picker kvr_probes kvr_protocol kvr_workload)

if(KVROUTE_SANITIZE MATCHES fuzzer)
  add_executable(kvroute-fuzz entry.cpp)
  target_link_libraries(kvroute-fuzz PRIVATE kvr_fuzz)
  target_link_options(kvroute-fuzz PRIVATE -fsanitize=fuzzer)
endif()
