find_package(GTest REQUIRED)

# Unoptimised and instrumented, a stack frame is many times its usual size.
if(IRC_FUZZ)
  set(launcher prlimit --stack=67108864:)
endif()

# One test program per layer, from the sources in the folder of that name.
foreach(layer support te ir ops interp text onnx pattern passes grad plan loop schedule runtime codegen driver inspect)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_executable(${layer}_test ${sources})
    target_include_directories(${layer}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(${layer}_test PRIVATE GTest::gmock GTest::gtest_main)
    if(layer STREQUAL runtime AND CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
      # The runtime needs nothing else of irc, so the `threads` preset builds a dozen files, not the library.
      file(GLOB runtime_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/runtime/*.cpp)
      target_sources(runtime_test PRIVATE ${runtime_sources})
      target_include_directories(runtime_test PRIVATE ${PROJECT_SOURCE_DIR}/lib)
    else()
      target_link_libraries(${layer}_test PRIVATE irc_internal)
    endif()
    # The work is done in the library; optimising the tests themselves would only triple their compile time.
    target_compile_options(${layer}_test PRIVATE -O0)
    if(CMAKE_BUILD_TYPE STREQUAL Debug AND layer STREQUAL support)
      target_precompile_headers(support_test PRIVATE <gmock/gmock.h> <fmt/format.h>)
    elseif(CMAKE_BUILD_TYPE STREQUAL Debug)
      target_precompile_headers(${layer}_test REUSE_FROM support_test)
    endif()
    add_test(NAME ${layer} COMMAND ${launcher} $<TARGET_FILE:${layer}_test>)
  endif()
endforeach()

target_sources(grad_test PRIVATE ops/Calls.cpp ops/Harness.cpp)
set_source_files_properties(grad/RecurrenceTest.cpp plan/RecurrenceTest.cpp PROPERTIES
  COMPILE_DEFINITIONS IRC_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")

# The importer's tests write their models in ONNX's text syntax, and run ONNX's own test data.
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
find_path(IRC_ONNX_TEST_DATA node/test_abs/model.onnx HINTS /usr/share/libonnx-testdata/data REQUIRED)
target_compile_definitions(onnx_test PRIVATE IRC_ONNX_TEST_DATA="${IRC_ONNX_TEST_DATA}")
target_link_libraries(onnx_test PRIVATE onnx)

# Text in, text out: the files under cases/. `LIT_FILTER=name ctest -R cases` runs some of them.
find_package(Python REQUIRED COMPONENTS Interpreter)
find_program(IRC_FILECHECK FileCheck HINTS /usr/lib/llvm-19/bin REQUIRED)
cmake_path(GET IRC_FILECHECK PARENT_PATH llvm_tools)
find_file(IRC_LIT NAMES lit.py lit HINTS ${llvm_tools}/../build/utils/lit ${llvm_tools} REQUIRED)
add_test(NAME cases COMMAND Python::Interpreter ${IRC_LIT} --succinct --verbose --no-progress-bar
  --param build=${PROJECT_BINARY_DIR} --param llvm_tools=${llvm_tools} --param onnx_data=${IRC_ONNX_TEST_DATA}
  --param cc=${CMAKE_C_COMPILER} --param clang=${IRC_CLANG} ${CMAKE_CURRENT_SOURCE_DIR}/cases)

# Those under python/torch need PyTorch, so .ci/run has them.
if(TARGET irc_python AND NOT IRC_FUZZ)
  add_test(NAME python COMMAND Python::Interpreter -B -m pytest --quiet python --ignore python/torch
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(python PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()

add_test(NAME layers COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/layers.py)

add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR}
  -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS})

# This caps the address space, of which AddressSanitizer needs terabytes.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize=address")
  add_test(NAME limits
    COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/limits/measure.py refusals $<TARGET_FILE:irc_cli>)
endif()

add_subdirectory(differential)
add_subdirectory(fuzz)
