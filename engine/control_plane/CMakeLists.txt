kvroute_module(control_plane
  SOURCES control_plane.cpp status_routes.cpp
  PUBLIC kvr_knowledge kvr_probes)
