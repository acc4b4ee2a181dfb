# In order of dependency: each folder may use those before it.
foreach(folder base io http plugin_host routing runtime config request vectors knowledge probes data_plane control_plane server cli)
  add_subdirectory(${folder})
endforeach()
