# What `cmake --install` puts in place: the library, its headers, the command, and files for find_package and pkg-config.
# A target installed with `EXPORT treadle` elsewhere becomes part of the package too.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/treadle)
install(TARGETS treadle treadle_cli EXPORT treadle)
set_target_properties(treadle_cli PROPERTIES EXPORT_NAME cli)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT treadle NAMESPACE treadle:: FILE treadle-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(treadle-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/treadle-config.cmake ${PROJECT_BINARY_DIR}/treadle-config-version.cmake DESTINATION ${package_folder})

# Paths are relative to the file itself, so that `cmake --install --prefix` and a later move both work.
file(RELATIVE_PATH includes_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/treadle.pc.in treadle.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/treadle.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
