# What `cmake --install` and `cpack` deliver. Nothing in it names its prefix, so it can be moved. The folders are not
# GNUInstallDirs', since the programs look for ../lib/kvroute and ../share/kvroute beside themselves.
include(CMakePackageConfigHelpers)
set(package ${PROJECT_SOURCE_DIR}/deploy)
set(api ${PROJECT_SOURCE_DIR}/plugin_api)

# The build tree has the SDK in the same places, so that its kvroute can scaffold plugins too.
foreach(file kvrouteConfig.cmake KvrouteStrategy.cmake exports.map)
  configure_file(${api}/cmake/${file} lib/cmake/kvroute/${file} COPYONLY)
endforeach()
write_basic_package_version_file(${PROJECT_BINARY_DIR}/lib/cmake/kvroute/kvrouteConfigVersion.cmake
  COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
configure_file(${package}/kvroute.pc.in share/pkgconfig/kvroute.pc @ONLY)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/kvroute)
file(CREATE_LINK ${api}/include/kvroute ${PROJECT_BINARY_DIR}/include/kvroute SYMBOLIC)
file(CREATE_LINK ${api}/templates ${PROJECT_BINARY_DIR}/share/kvroute/templates SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/plugins ${PROJECT_BINARY_DIR}/share/kvroute/plugins SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/bench/demo.bash ${PROJECT_BINARY_DIR}/share/kvroute/demo.bash SYMBOLIC)

install(TARGETS kvroute kvroute-bench RUNTIME DESTINATION bin)
install(DIRECTORY ${api}/include/kvroute DESTINATION include)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/cmake/kvroute DESTINATION lib/cmake)
install(FILES ${PROJECT_BINARY_DIR}/share/pkgconfig/kvroute.pc DESTINATION share/pkgconfig)
install(DIRECTORY ${api}/templates DESTINATION share/kvroute)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/plugins DESTINATION share/kvroute PATTERN CMakeLists.txt EXCLUDE)
install(FILES ${package}/kvroute.yaml ${package}/envoy.yaml ${PROJECT_SOURCE_DIR}/bench/demo.bash DESTINATION share/kvroute)
install(DIRECTORY ${package}/helm ${package}/grafana DESTINATION share/kvroute)
install(FILES ${package}/kvroute.service DESTINATION lib/systemd/system)
foreach(program kvroute kvroute-bench)
  install(FILES ${package}/completion.bash DESTINATION share/bash-completion/completions RENAME ${program})
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION share/doc/kvroute)
install(FILES ${PROJECT_SOURCE_DIR}/CHANGELOG.md DESTINATION share/doc/kvroute)
install(DIRECTORY ${PROJECT_BINARY_DIR}/licenses DESTINATION share/doc/kvroute OPTIONAL) # From scripts/package.

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The kvroute project")
set(CPACK_PACKAGE_FILE_NAME kvroute-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
