find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS irc/*.cpp)
add_executable(irc_cli ${sources})
set_target_properties(irc_cli PROPERTIES OUTPUT_NAME irc)
target_link_libraries(irc_cli PRIVATE irc_internal CLI11::CLI11 nlohmann_json::nlohmann_json)

# tools/setup.sh puts nanobind into the build folder, and pip provides it when it builds the wheel.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND AND PROJECT_IS_TOP_LEVEL)
  find_package(nanobind CONFIG QUIET HINTS ${PROJECT_BINARY_DIR}/python-tools/nanobind/cmake)
endif()
if(nanobind_FOUND OR SKBUILD)
  add_subdirectory(python)
else()
  message(STATUS "The Python package is left out: it needs nanobind, and Python 3.11 or later with its headers")
endif()

# tools/bench compiles this for the machine that it measures; the target lets the linters see it.
add_library(machine_limits OBJECT EXCLUDE_FROM_ALL bench/MachineLimits.cpp)
