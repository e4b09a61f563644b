# The extension irc_compiler._core. In a build tree, PYTHONPATH=build/python finds the whole package.
file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(irc_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN irc ${sources})
target_link_libraries(irc_python PRIVATE irc_internal)
target_compile_definitions(irc_python PRIVATE XXH_INLINE_ALL)
set(package ${PROJECT_BINARY_DIR}/python/irc_compiler)
set_target_properties(irc_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  include(Wheel.cmake)
  return()
endif()

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/irc_compiler irc_compiler/*)
list(REMOVE_ITEM entries __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/irc_compiler/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
# The entry point by which torch.compile finds the back end, as an installed package has it.
set(metadata ${PROJECT_BINARY_DIR}/python/irc_compiler-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: irc-compiler\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nirc = irc_compiler.backend:compile_graph\n")
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
