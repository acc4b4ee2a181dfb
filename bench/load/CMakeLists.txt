add_executable(kvroute-load backend.cpp driver.cpp main.cpp)
target_link_libraries(kvroute-load PRIVATE kvr_cli kvr_http)
