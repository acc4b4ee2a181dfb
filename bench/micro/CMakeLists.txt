add_executable(kvroute-micro decision.cpp refresh.cpp routing.cpp vectors.cpp)
target_link_libraries(kvroute-micro PRIVATE kvr_app kvr_workload benchmark::benchmark_main)
add_dependencies(kvroute-micro strategies)
