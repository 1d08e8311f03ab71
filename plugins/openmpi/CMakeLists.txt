# Components are built on Open MPI's inner headers, which hold for one release series.
pkg_check_modules(PINPOOL_OPEN_MPI_4_1 QUIET ompi-c>=4.1 ompi-c<=4.1.99)
find_path(PINPOOL_OPAL_FOLDER opal/mca/mpool/mpool.h HINTS ${PINPOOL_OPEN_MPI_4_1_INCLUDE_DIRS})
find_library(PINPOOL_OPAL_LIBRARY open-pal HINTS ${PINPOOL_OPEN_MPI_4_1_LIBRARY_DIRS})
if(NOT PINPOOL_OPEN_MPI_4_1_FOUND OR NOT PINPOOL_OPAL_FOLDER OR NOT PINPOOL_OPAL_LIBRARY)
  message(STATUS "No Open MPI plug-ins: they need Open MPI 4.1 with its development headers")
  return()
endif()

# What changes the structures that components share with Open MPI. `pinpool mpirun` describes the MPI
# that it is about to start in the same words, and compares.
file(READ ${PINPOOL_OPAL_FOLDER}/opal_config.h configuration)
set(built_for "Open MPI 4.1")
if(configuration MATCHES "#define OPAL_CUDA_SUPPORT 1")
  string(APPEND built_for " with CUDA support")
endif()
if(configuration MATCHES "#define OPAL_ENABLE_DEBUG 1")
  string(APPEND built_for " built for debugging")
endif()
get_filename_component(plugin_folder ${PROJECT_BINARY_DIR}/bin/${bin_to_plugins} ABSOLUTE)
file(WRITE ${plugin_folder}/built-for "${built_for}\n")
if(PINPOOL_INSTALL)
  install(FILES ${plugin_folder}/built-for DESTINATION ${CMAKE_INSTALL_LIBDIR}/pinpool/openmpi
          COMPONENT openmpi)
endif()

function(add_component name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE ${PINPOOL_OPEN_MPI_4_1_INCLUDE_DIRS})
  target_link_libraries(${name} PRIVATE pinpool ${PINPOOL_OPAL_LIBRARY} Threads::Threads)
  # Open MPI may free through a component that it has closed, and the library has threads.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
  # Open MPI's free lists swap 16 bytes at once, in its headers.
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    target_compile_options(${name} PRIVATE -mcx16)
  endif()
  set_target_properties(${name} PROPERTIES
    PREFIX "" INSTALL_RPATH "$ORIGIN/../.." C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${plugin_folder})
  if(PINPOOL_INSTALL)
    install(TARGETS ${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pinpool/openmpi COMPONENT openmpi)
  endif()
endfunction()

add_component(mca_mpool_pinpool mpool.c)
add_component(mca_btl_pinpool btl/component.c btl/host.c btl/one_sided.c btl/receive.c btl/send.c)
