cmake_minimum_required(VERSION 3.21)
project(kvroute VERSION 1.0.0 DESCRIPTION "Routes each LLM request to where its KV cache already is" LANGUAGES NONE)

# Inside another project, as by FetchContent, this is the plugin SDK alone.
if(NOT PROJECT_IS_TOP_LEVEL)
  add_subdirectory(plugin_api)
  return()
endif()

cmake_minimum_required(VERSION 3.25)
enable_language(C CXX)

option(KVROUTE_TESTS "Build the tests and the microbenchmarks" OFF)
option(KVROUTE_WERROR "Treat warnings as errors" OFF)
set(KVROUTE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Module.cmake)

add_subdirectory(plugin_api)
add_subdirectory(plugins)
add_subdirectory(base)
add_subdirectory(fingerprint)
add_subdirectory(registry)
add_subdirectory(engine)
add_subdirectory(bench)
include(cmake/Install.cmake)
if(KVROUTE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
