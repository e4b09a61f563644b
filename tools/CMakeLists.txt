find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS irc/*.cpp)
add_executable(irc_cli ${sources})
set_target_properties(irc_cli PROPERTIES OUTPUT_NAME irc)
target_link_libraries(irc_cli PRIVATE irc_internal CLI11::CLI11 nlohmann_json::nlohmann_json)

# tools/bench compiles this for the machine that it measures; the target lets the linters see it.
add_library(machine_limits OBJECT EXCLUDE_FROM_ALL bench/MachineLimits.cpp)
