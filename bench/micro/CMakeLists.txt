add_executable(kvroute-micro decision.cpp events.cpp refresh.cpp routing.cpp vectors.cpp)
target_link_libraries(kvroute-micro PRIVATE kvr_app kvr_kv_events kvr_live benchmark::benchmark_main)
add_dependencies(kvroute-micro strategies)
