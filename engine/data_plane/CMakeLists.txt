kvroute_module(data_plane
  SOURCES data_plane.cpp envelope.cpp forwarding.cpp prepare.cpp relay.cpp response_owners.cpp retry_budget.cpp
    stream_opening.cpp usage_reader.cpp
  PUBLIC kvr_knowledge kvr_request kvr_telemetry
  PRIVATE OpenSSL::Crypto)
