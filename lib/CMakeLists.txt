find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(irc SHARED ${sources})
include(${PROJECT_SOURCE_DIR}/tools/cmake/RuntimeBitcode.cmake)
irc_embed_runtime(irc)
# The parts of the page that `irc view` writes.
foreach(part Markup:page.html Style:page.css Script:page.js)
  string(REPLACE ":" ";" part ${part})
  list(POP_FRONT part name file)
  set(embedded ${CMAKE_CURRENT_BINARY_DIR}/${file}.cpp)
  set(embed ${PROJECT_SOURCE_DIR}/tools/cmake/EmbedFile.cmake)
  set(folder ${CMAKE_CURRENT_SOURCE_DIR}/inspect/page)
  add_custom_command(OUTPUT ${embedded} DEPENDS ${folder}/${file} ${embed} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DINPUT=${folder}/${file} -DOUTPUT=${embedded} -DNAME=irc::inspect::kPage${name}
      -DHEADER=${folder}/Parts.h -P ${embed})
  target_sources(irc PRIVATE ${embedded})
endforeach()
add_library(irc::irc ALIAS irc)
# A project that fetches irc and names no build type would otherwise get a compiler that is many times slower.
if(NOT PROJECT_IS_TOP_LEVEL)
  target_compile_options(irc PRIVATE $<$<CONFIG:>:-O2>)
endif()
# Without optimisation, most of the compile time goes to these headers.
if(CMAKE_BUILD_TYPE STREQUAL Debug)
  target_precompile_headers(irc PRIVATE <algorithm> <cmath> <functional> <map> <memory> <numeric> <optional> <set>
    <span> <unordered_map> <unordered_set> <variant> <fmt/format.h> <fmt/ranges.h>)
endif()
target_compile_features(irc PUBLIC cxx_std_20)
target_include_directories(irc PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(irc PRIVATE .)
# For the command and the tests, which also use the headers that are not installed.
add_library(irc_internal INTERFACE)
target_include_directories(irc_internal INTERFACE .)
target_link_libraries(irc_internal INTERFACE irc)
target_include_directories(irc SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
# Loading all of libLLVM.so, with the libraries that it needs, would take each process 20 ms and 40 MB.
llvm_map_components_to_libnames(llvm_parts
  X86CodeGen X86AsmParser AArch64CodeGen AArch64AsmParser nativecodegen BitReader InterfaceStub Linker OrcJIT)
target_link_libraries(irc
  PUBLIC fmt::fmt
  PRIVATE ${llvm_parts} nlohmann_json::nlohmann_json onnx_proto PkgConfig::LIBZIP Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(irc PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Hidden.map,--gc-sections,--as-needed,-Bsymbolic-functions
  LINKER:-z,pack-relative-relocs)

# Clang blames the caller for a deprecated function that libstdc++ 12's own std::stable_sort uses.
set_source_files_properties(stage/Contractions.cpp plan/fuse/Merge.cpp schedule/Algorithms.cpp schedule/Roles.cpp
  schedule/kernels/Kernels.cpp schedule/search/Blocks.cpp text/FunctionTable.cpp text/ModuleExtents.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
