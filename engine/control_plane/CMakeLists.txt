kvroute_module(control_plane
  SOURCES access.cpp control_plane.cpp directory.cpp fields.cpp gate_routes.cpp instance_routes.cpp kdn_routes.cpp
          knowledge_routes.cpp node_routes.cpp proxy_routes.cpp registration.cpp report_routes.cpp state_file.cpp
          status_routes.cpp
  PUBLIC kvr_knowledge kvr_probes kvr_request
  PRIVATE OpenSSL::Crypto)
