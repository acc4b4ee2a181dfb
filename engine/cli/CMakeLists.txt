# What both programs share.
kvroute_module(cli
  SOURCES run.cpp
  PUBLIC kvr_base CLI11::CLI11)
target_compile_definitions(kvr_cli PRIVATE KVROUTE_VERSION="${PROJECT_VERSION}")

add_executable(kvroute adopt.cpp capability_commands.cpp config_check.cpp connect.cpp control_client.cpp demo.cpp
  key_commands.cpp main.cpp plugin_commands.cpp serve.cpp worker_commands.cpp)
target_link_libraries(kvroute PRIVATE kvr_app kvr_cli kvr_plugin_tools kvr_probes)
add_dependencies(kvroute strategies)
