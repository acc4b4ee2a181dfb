# In order of dependency: each folder may use those before it.
foreach(folder io http grpc plugin_host engines request gate routing admission plugin_tools dispatch tenancy config protocol
               knowledge probes kv_events telemetry membership peers pipeline data_plane picker control_plane cacheroute app cli)
  add_subdirectory(${folder})
endforeach()
