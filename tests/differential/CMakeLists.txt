find_package(CLI11 REQUIRED)

file(GLOB recipes CONFIGURE_DEPENDS *Recipes.cpp)
add_library(differential STATIC Case.cpp Checks.cpp GraphMaker.cpp Hostile.cpp Layers.cpp Shrink.cpp ${recipes})
target_include_directories(differential PRIVATE ..)
target_link_libraries(differential PUBLIC irc_internal)

add_executable(irc-differential Main.cpp)
target_link_libraries(irc-differential PRIVATE differential CLI11::CLI11)
add_test(NAME differential COMMAND irc-differential 0 100)
add_test(NAME differential_hostile COMMAND irc-differential 0 60 --hostile --no-passes --cpu znver3,host,znver4)

add_executable(differential_test SelfTest.cpp)
target_link_libraries(differential_test PRIVATE differential GTest::gtest_main)
add_test(NAME differential_self COMMAND differential_test)
