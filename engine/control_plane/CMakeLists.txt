kvroute_module(control_plane
  SOURCES access.cpp control_plane.cpp directory.cpp fields.cpp gate_routes.cpp instance_routes.cpp kdn_routes.cpp
          node_routes.cpp registration.cpp status_routes.cpp
  PUBLIC kvr_knowledge kvr_probes kvr_request
  PRIVATE OpenSSL::Crypto)
