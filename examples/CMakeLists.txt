# The tests run each of these: see tests/cases/examples.
add_executable(run_model RunModel.cpp)
target_link_libraries(run_model PRIVATE irc::irc)

add_executable(new_add new_add/Main.cpp new_add/NewAdd.cpp)
target_link_libraries(new_add PRIVATE irc::irc)

add_library(new_add_plugin MODULE new_add/NewAdd.cpp)
add_library(median_plugin MODULE median/MedianPlugin.cpp median/median.c)
foreach(plugin new_add_plugin median_plugin)
  target_link_libraries(${plugin} PRIVATE irc::irc)
  set_target_properties(${plugin} PROPERTIES PREFIX "")
endforeach()
