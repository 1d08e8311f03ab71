# What the Python package has besides its modules. Its folder is the prefix of the installation.
include(CMakePackageConfigHelpers)

add_custom_target(wheel_contents DEPENDS _native pinpool-keeper)

set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
# DT_RPATH, since DT_RUNPATH would hide the interpreter's own path. In a conda environment the
# system's older libstdc++ would then be loaded, and PyTorch could not be imported afterwards.
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
install(TARGETS _native DESTINATION .)

set_target_properties(pinpool-keeper PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS pinpool-keeper DESTINATION libexec)

if(PINPOOL_CLI)
  add_dependencies(wheel_contents pinpool_cli)
  # The wheel installs the program itself, since an entry point would start Python first.
  install(TARGETS pinpool_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
  # The command finds these from its own place, so they lie in the environment and not in the package.
  add_dependencies(wheel_contents pinpool_malloc)
  install(TARGETS pinpool_malloc pinpool_new DESTINATION ${SKBUILD_DATA_DIR}/lib/pinpool)
endif()

# A wheel cannot have symbolic links. So the library's file bears its soname, and -lpinpool finds
# a linker script.
set_property(TARGET pinpool PROPERTY VERSION)
install(TARGETS pinpool EXPORT pinpool LIBRARY NAMELINK_SKIP)
file(GENERATE OUTPUT linker-script CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:pinpool>)\n")
install(FILES ${PROJECT_BINARY_DIR}/linker-script TYPE LIB RENAME libpinpool.so)

install(DIRECTORY include/pinpool TYPE INCLUDE)
get_target_property(expected_folders tl::expected INTERFACE_INCLUDE_DIRECTORIES)
find_file(PINPOOL_EXPECTED_HEADER tl/expected.hpp HINTS ${expected_folders} REQUIRED)
install(FILES ${PINPOOL_EXPECTED_HEADER} DESTINATION include/tl)

install(EXPORT pinpool NAMESPACE pinpool:: FILE pinpool-config.cmake DESTINATION lib/cmake/pinpool)
write_basic_package_version_file(pinpool-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/pinpool-config-version.cmake DESTINATION lib/cmake/pinpool)
set(pc_to_includes ../../include)
configure_file(cmake/pinpool.pc.in pinpool.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/pinpool.pc DESTINATION lib/pkgconfig)
