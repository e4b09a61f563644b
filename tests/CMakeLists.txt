find_package(GTest REQUIRED)

# One test program per layer, from the sources in the folder of that name.
foreach(layer support te ir ops interp text onnx pattern passes plan loop schedule runtime codegen driver)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_executable(${layer}_test ${sources})
    target_include_directories(${layer}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(${layer}_test PRIVATE irc GTest::gmock GTest::gtest_main)
    add_test(NAME ${layer} COMMAND ${layer}_test)
  endif()
endforeach()
