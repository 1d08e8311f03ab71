find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
find_path(PINPOOL_XXHASH_FOLDER xxhash.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp selftest/*.cpp)
add_executable(pinpool_cli ${sources})
target_include_directories(pinpool_cli SYSTEM PRIVATE ${PINPOOL_XXHASH_FOLDER})
# Static, so that the one file can be copied to another machine.
target_link_libraries(pinpool_cli PRIVATE pinpool_static pinpool_internals pinpool_movers
                                          CLI11::CLI11 nlohmann_json::nlohmann_json
                                          PkgConfig::uring)
set_target_properties(pinpool_cli PROPERTIES
  OUTPUT_NAME pinpool RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
