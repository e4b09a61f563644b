cmake_minimum_required(VERSION 3.25)
project(irc VERSION 0.1.0 LANGUAGES C CXX)

option(IRC_BUILD_TESTS "Build irc's tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(IRC_FUZZ "Link the libFuzzer targets, which needs clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# The interpreter and constant folding must round each operation as generated code does, so no implicit FMA.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off)

add_subdirectory(lib)
add_subdirectory(tools)
if(NOT SKBUILD)
  include(tools/cmake/Install.cmake)
endif()
if(IRC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
