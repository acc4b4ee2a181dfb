kvroute_module(cluster
  SOURCES cluster.cpp digest.cpp etcd.cpp etcd_mirror.cpp feed.cpp peers.cpp shared_registry.cpp
  PUBLIC kvr_control_plane
  PRIVATE OpenSSL::Crypto)
