# `cmake --install` and `cpack`: the irc command, the library, its headers and `find_package(irc)`.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/irc)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(irc_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib} EXPORT_NAME cli)
set_target_properties(irc PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_executable(irc::cli ALIAS irc_cli)

install(TARGETS irc irc_cli EXPORT irc INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/irc TYPE INCLUDE)
# The manual lies as it does in the sources, so that its links to the examples and the headers hold.
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC OPTIONAL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC OPTIONAL
  PATTERN __pycache__ EXCLUDE)
file(RELATIVE_PATH doc_to_headers ${CMAKE_INSTALL_FULL_DOCDIR}/include ${CMAKE_INSTALL_FULL_INCLUDEDIR}/irc)
file(CREATE_LINK ${doc_to_headers} ${PROJECT_BINARY_DIR}/headers-link SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/headers-link DESTINATION ${CMAKE_INSTALL_DOCDIR}/include RENAME irc)
install(EXPORT irc NAMESPACE irc:: FILE ircTargets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/ircConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/ircConfig.cmake ${PROJECT_BINARY_DIR}/ircConfigVersion.cmake
  DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The irc project")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Tensor compiler for Relay text and ONNX")
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The irc command, and the C++ library with its headers and CMake package.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libdlpack-dev, libfmt-dev, lld-19")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS graphviz)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
