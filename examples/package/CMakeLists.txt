# A project of its own that uses irc: the installed package, or with -DIRC_GIT_URL=... a copy that it builds.
cmake_minimum_required(VERSION 3.25)
project(try_irc LANGUAGES CXX)

if(IRC_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(irc GIT_REPOSITORY ${IRC_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(irc)
else()
  find_package(irc 0.1 REQUIRED)
endif()

add_executable(try_models TryModels.cpp)
target_link_libraries(try_models PRIVATE irc::irc)
