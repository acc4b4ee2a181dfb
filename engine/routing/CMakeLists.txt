kvroute_module(routing
  SOURCES context.cpp explain.cpp gate.cpp knowledge_view.cpp ledger.cpp outliers.cpp pool.cpp pools.cpp prompt_view.cpp
          router.cpp router_peers.cpp router_queue.cpp shortlist.cpp tenants.cpp wait_queue.cpp
  PUBLIC kvr_plugin_host)
