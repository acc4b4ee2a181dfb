kvroute_module(data_plane
  SOURCES data_plane.cpp envelope.cpp forwarding.cpp model_routes.cpp prepare.cpp read_request.cpp relay.cpp
          retry_budget.cpp
  PUBLIC kvr_knowledge kvr_protocol kvr_telemetry
  PRIVATE kvr_probes OpenSSL::Crypto)
