add_executable(kvroute-bench compare.cpp io.cpp live.cpp main.cpp profiles.cpp)
target_link_libraries(kvroute-bench PRIVATE kvr_cli kvr_hardware kvr_live kvr_sim)
add_dependencies(kvroute-bench strategies)
