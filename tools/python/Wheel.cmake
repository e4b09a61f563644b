# What a wheel holds beside the Python files: the extension, the command, and each library that Linux may lack.
# RPATH, unlike RUNPATH, also serves the libraries' own dependencies, which can then be copied as they are.
foreach(target irc irc_cli irc_python)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()
set_target_properties(irc PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(irc_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
set_target_properties(irc_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)

install(TARGETS irc_python DESTINATION irc_compiler)
install(TARGETS irc DESTINATION irc_compiler/lib)
install(TARGETS irc_cli DESTINATION irc_compiler/bin)

# The copies get names of their own. A process loads one library of each name, so Python's ssl could get our libcrypto.
install(CODE [[
  find_program(patchelf patchelf REQUIRED)
  set(package $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/irc_compiler)
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES $<TARGET_FILE:irc> RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so")
  foreach(library ${libraries})
    cmake_path(GET library FILENAME name)
    file(REAL_PATH ${library} file)
    file(COPY_FILE ${file} ${package}/lib/irc-${name})
    execute_process(COMMAND ${patchelf} --set-soname irc-${name} ${package}/lib/irc-${name} COMMAND_ERROR_IS_FATAL ANY)
    list(APPEND renames --replace-needed ${name} irc-${name})
  endforeach()
  file(GLOB binaries ${package}/lib/* ${package}/bin/* ${package}/*.so)
  execute_process(COMMAND ${patchelf} ${renames} ${binaries} COMMAND_ERROR_IS_FATAL ANY)
]])
