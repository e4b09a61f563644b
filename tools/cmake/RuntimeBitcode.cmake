# Adds lib/runtime to `target` as LLVM bitcode for each architecture, which `irc build` links into a model's library.
# The runtime includes no system header, so clang needs nothing of the other architecture.
function(irc_embed_runtime target)
  find_program(IRC_CLANG NAMES clang-${LLVM_VERSION_MAJOR} clang HINTS ${LLVM_TOOLS_BINARY_DIR} NAMES_PER_DIR REQUIRED)
  set(root ${PROJECT_SOURCE_DIR})
  file(GLOB sources CONFIGURE_DEPENDS ${root}/lib/runtime/*.cpp)
  file(GLOB headers CONFIGURE_DEPENDS ${root}/lib/runtime/*.h)
  list(TRANSFORM sources PREPEND --include= OUTPUT_VARIABLE one_unit)
  set(aarch64_flags -mno-outline-atomics)
  foreach(arch x86_64 aarch64)
    set(stem ${CMAKE_CURRENT_BINARY_DIR}/runtime-${arch})
    add_custom_command(OUTPUT ${stem}.cpp BYPRODUCTS ${stem}.bc
      COMMAND ${IRC_CLANG} --target=${arch}-linux-gnu ${${arch}_flags} -std=c++20 -O2 -fPIC -ffreestanding -nostdlibinc
        -fno-exceptions -fno-rtti -fno-stack-protector ${one_unit} -xc++ /dev/null
        -c -emit-llvm -o ${stem}.bc
      COMMAND ${CMAKE_COMMAND} -DINPUT=${stem}.bc -DOUTPUT=${stem}.cpp -DNAME=irc::codegen::kRuntimeBitcode_${arch}
        -DHEADER=${root}/lib/codegen/library/LibraryParts.h -P ${root}/tools/cmake/EmbedFile.cmake
      DEPENDS ${sources} ${headers} ${root}/tools/cmake/EmbedFile.cmake
      COMMENT "Compiling the runtime for ${arch}" VERBATIM)
    target_sources(${target} PRIVATE ${stem}.cpp)
  endforeach()
endfunction()
