# Every build compiles the targets, so that they keep up with the API; only the `fuzz` preset links them.
add_library(fuzz_targets OBJECT Targets.cpp)
if(NOT IRC_FUZZ)
  target_link_libraries(fuzz_targets PRIVATE irc)
  target_compile_options(fuzz_targets PRIVATE -O0)
  return()
endif()

# The layers that read files, without the back end, which would double the build and is not reached.
get_target_property(sources irc SOURCES)
list(FILTER sources INCLUDE REGEX "/lib/(support|te|ir|ops|interp|text|onnx|pattern|passes)/[^/]*$")
add_library(front_end STATIC ${sources})
target_include_directories(front_end PUBLIC ${PROJECT_SOURCE_DIR}/include)
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
target_include_directories(front_end SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
find_package(fmt REQUIRED)
target_link_libraries(front_end PUBLIC fmt::fmt PRIVATE LLVM onnx_proto zip)
target_precompile_headers(front_end PRIVATE
  <algorithm> <cmath> <functional> <map> <memory> <numeric> <optional> <set> <span> <unordered_map> <unordered_set>
  <variant> <fmt/format.h> <fmt/ranges.h>)
target_compile_options(front_end PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth,indirect-calls)
target_link_libraries(fuzz_targets PUBLIC front_end)

foreach(target Text Tensors Onnx)
  string(TOLOWER fuzz-${target} program)
  add_executable(${program})
  target_link_libraries(${program} PRIVATE fuzz_targets)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer LINKER:--defsym=LLVMFuzzerTestOneInput=fuzz${target})
endforeach()
