kvroute_module(control_plane
  PUBLIC kvr_knowledge kvr_membership kvr_peers kvr_protocol kvr_telemetry)

# The dashboard's files become pairs of string literals: a name and a content.
set(files "")
foreach(file index.html style.css app.js charts.js elements.js fleet.js patch.js requests.js tenants.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS dashboard/${file})
  file(READ dashboard/${file} content)
  string(APPEND files "{\"${file}\", R\"embedded(${content})embedded\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded/dashboard.inc CONTENT "@files@" @ONLY)
target_include_directories(kvr_control_plane PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
