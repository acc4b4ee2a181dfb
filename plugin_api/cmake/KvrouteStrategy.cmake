# kvroute_add_strategy(NAME source...)
#
# Builds NAME.so, which exports its entry and nothing else. Hidden visibility alone would still export
# the standard library's templates, and one GNU-unique symbol among them would pin the plugin in memory.
function(kvroute_add_strategy name)
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE kvroute::plugin_api)
  if("${ARGN}" MATCHES "\\.(cpp|cc|cxx)(;|$)")
    target_compile_features(${name} PRIVATE cxx_std_20)
  endif()
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${name} PROPERTIES
    PREFIX ""
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    LINK_DEPENDS ${exports})
endfunction()
