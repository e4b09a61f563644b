# The tests run each of these: see tests/cases/examples.
add_executable(run_model RunModel.cpp)
target_link_libraries(run_model PRIVATE irc::irc)

add_executable(serve_embeddings ServeEmbeddings.cpp)
target_link_libraries(serve_embeddings PRIVATE irc::irc)

add_executable(decode_greedily DecodeGreedily.cpp)
target_link_libraries(decode_greedily PRIVATE irc::irc)

add_executable(try_models package/TryModels.cpp)
target_link_libraries(try_models PRIVATE irc::irc)

add_executable(new_add new_add/Main.cpp new_add/NewAdd.cpp)
target_link_libraries(new_add PRIVATE irc::irc)

add_executable(own_schedule schedule/Distances.cpp)
target_link_libraries(own_schedule PRIVATE irc::irc)

add_library(new_add_plugin MODULE new_add/NewAdd.cpp)
add_library(median_plugin MODULE median/MedianPlugin.cpp median/median.c)
foreach(plugin new_add_plugin median_plugin)
  target_link_libraries(${plugin} PRIVATE irc::irc)
  set_target_properties(${plugin} PROPERTIES PREFIX "")
endforeach()

# oneDNN's own CMake package would also ask for OpenCL, which this back end does not use.
find_library(IRC_DNNL_LIBRARY dnnl)
find_path(IRC_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl_version.h)
if(IRC_DNNL_LIBRARY AND IRC_DNNL_INCLUDE_DIR)
  file(STRINGS ${IRC_DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h is_dnnl_2 REGEX "DNNL_VERSION_MAJOR 2$")
endif()
if(is_dnnl_2)
  add_library(onednn_plugin MODULE onednn/OneDnnPlugin.cpp)
  target_include_directories(onednn_plugin SYSTEM PRIVATE ${IRC_DNNL_INCLUDE_DIR})
  target_link_libraries(onednn_plugin PRIVATE irc::irc ${IRC_DNNL_LIBRARY})
  set_target_properties(onednn_plugin PROPERTIES PREFIX "")
else()
  message(STATUS "oneDNN 2 (libdnnl-dev) was not found, so its example back end is left out")
endif()
