# Each folder here is one strategy, built from the C++ files in it.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/kvroute)
add_custom_target(strategies)

file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(name IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  if(sources)
    kvroute_add_strategy(${name} ${sources})
    add_dependencies(strategies ${name})
  endif()
endforeach()
