# kvroute_module(NAME [HOT] [SOURCES file...] [PUBLIC target...] [PRIVATE target...])
#
# Makes the current folder the static library kvr_NAME, from SOURCES or else from every C++ file in and below it. Its
# include path holds a link to this folder alone, so a target that includes "engine/http/client.hpp" without depending
# on kvr_http fails to compile. Every request runs through a HOT module.
function(kvroute_module name)
  cmake_parse_arguments(ARG "HOT" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)

  if(NOT ARG_SOURCES)
    file(GLOB_RECURSE ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(kvr_${name} STATIC ${ARG_SOURCES})
  target_include_directories(kvr_${name} PUBLIC ${root})
  target_link_libraries(kvr_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  if(ARG_HOT) # In a large unit GCC stops inlining early, which saves time in building and costs it in running.
    target_compile_options(kvr_${name} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=inline-unit-growth=200>)
  endif()
endfunction()
