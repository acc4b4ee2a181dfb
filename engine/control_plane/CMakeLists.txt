kvroute_module(control_plane
  PUBLIC kvr_knowledge kvr_membership kvr_peers kvr_protocol kvr_telemetry)

# The dashboard's files become string literals.
foreach(file index.html style.css app.js charts.js elements.js fleet.js requests.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS dashboard/${file})
  file(READ dashboard/${file} content)
  file(CONFIGURE OUTPUT embedded/${file}.inc CONTENT "R\"embedded(@content@)embedded\"" @ONLY)
endforeach()
target_include_directories(kvr_control_plane PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
