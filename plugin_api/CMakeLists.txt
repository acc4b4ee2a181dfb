add_library(kvroute_plugin_api INTERFACE)
add_library(kvroute::plugin_api ALIAS kvroute_plugin_api)
target_include_directories(kvroute_plugin_api INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)
include(cmake/KvrouteStrategy.cmake)
