# Every build compiles the targets, so that they keep up with the API; only the `sanitize` preset links them.
add_library(fuzz_targets OBJECT OnnxMutator.cpp Targets.cpp)
target_link_libraries(fuzz_targets PUBLIC irc_internal onnx_proto)
target_compile_options(fuzz_targets PRIVATE -O0)
if(NOT IRC_FUZZ)
  return()
endif()

target_compile_options(irc PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth,indirect-calls
  -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/uncovered.txt)

foreach(target Text Tensors Onnx)
  string(TOLOWER fuzz-${target} program)
  add_executable(${program})
  target_link_libraries(${program} PRIVATE fuzz_targets)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer LINKER:--defsym=LLVMFuzzerTestOneInput=fuzz${target})
endforeach()
target_link_options(fuzz-onnx PRIVATE LINKER:--defsym=LLVMFuzzerCustomMutator=mutateOnnx)
