add_executable(kvroute-micro decision.cpp)
target_link_libraries(kvroute-micro PRIVATE kvr_routing benchmark::benchmark_main)
add_dependencies(kvroute-micro strategies)
