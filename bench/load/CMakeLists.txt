add_executable(kvroute-load backend.cpp body.cpp driver.cpp main.cpp)
target_link_libraries(kvroute-load PRIVATE kvr_cli kvr_live)
