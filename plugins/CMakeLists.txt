add_custom_target(strategies)

# Each folder in `from` is one plugin, built from the C++ files in it.
function(add_plugins from to)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${to})
  file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${from} ${from}/*)
  foreach(name IN LISTS folders)
    file(GLOB sources CONFIGURE_DEPENDS ${from}/${name}/*.cpp)
    if(sources)
      kvroute_add_strategy(${name} ${sources})
      add_dependencies(strategies ${name})
      install(TARGETS ${name} LIBRARY DESTINATION ${to})
    endif()
  endforeach()
endfunction()

add_plugins(${CMAKE_CURRENT_SOURCE_DIR} lib/kvroute)
add_plugins(${CMAKE_CURRENT_SOURCE_DIR}/stages lib/kvroute/stages)
