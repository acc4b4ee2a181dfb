add_executable(kvroute-bench main.cpp)
target_link_libraries(kvroute-bench PRIVATE kvr_cli kvr_live)
add_dependencies(kvroute-bench strategies)
