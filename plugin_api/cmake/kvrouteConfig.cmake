# find_package(kvroute): the target kvroute::plugin_api, and kvroute_add_strategy(). It is all headers.
if(NOT TARGET kvroute::plugin_api)
  get_filename_component(kvroute_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
  add_library(kvroute::plugin_api INTERFACE IMPORTED)
  target_include_directories(kvroute::plugin_api INTERFACE "${kvroute_INCLUDE_DIR}")
endif()
include("${CMAKE_CURRENT_LIST_DIR}/KvrouteStrategy.cmake")
