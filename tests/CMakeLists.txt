add_subdirectory(fixtures)
add_subdirectory(fuzz)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(kvroute-tests ${sources})
set_target_properties(kvroute-tests PROPERTIES UNITY_BUILD_BATCH_SIZE 8)
target_include_directories(kvroute-tests PRIVATE support)
target_compile_options(kvroute-tests PRIVATE -O0) # Halves their build time; what they test is optimised.
target_compile_definitions(kvroute-tests PRIVATE KVROUTE_VECTORS="${CMAKE_CURRENT_SOURCE_DIR}/vectors")
target_link_libraries(kvroute-tests PRIVATE kvr_app kvr_membership kvr_peers kvr_pipeline kvr_fuzz kvr_probes kvr_live kvr_sim rapidcheck GTest::gmock GTest::gtest_main)
add_dependencies(kvroute-tests strategies fixtures)

include(GoogleTest)
gtest_discover_tests(kvroute-tests DISCOVERY_MODE PRE_TEST)
