kvroute_module(routing
  SOURCES context.cpp explain.cpp gate.cpp knowledge_view.cpp prompt_view.cpp router.cpp
  PUBLIC kvr_plugin_host)
