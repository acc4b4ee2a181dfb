kvroute_module(plugin_host
  PUBLIC kvr_base kvroute::plugin_api
  PRIVATE Boost::headers ${CMAKE_DL_LIBS})
target_compile_definitions(kvr_plugin_host PRIVATE BOOST_DLL_USE_STD_FS)
