# Components are built on Open MPI's inner headers, which hold for one release series.
pkg_check_modules(PINPOOL_OPEN_MPI_4_1 QUIET ompi-c>=4.1 ompi-c<=4.1.99)
find_path(PINPOOL_OPAL_FOLDER opal/mca/mpool/mpool.h HINTS ${PINPOOL_OPEN_MPI_4_1_INCLUDE_DIRS})
find_library(PINPOOL_OPAL_LIBRARY open-pal HINTS ${PINPOOL_OPEN_MPI_4_1_LIBRARY_DIRS})
if(NOT PINPOOL_OPEN_MPI_4_1_FOUND OR NOT PINPOOL_OPAL_FOLDER OR NOT PINPOOL_OPAL_LIBRARY)
  message(STATUS "No Open MPI plug-ins: they need Open MPI 4.1 with its development headers")
  return()
endif()

add_library(mca_mpool_pinpool MODULE mpool.c)
target_include_directories(mca_mpool_pinpool SYSTEM PRIVATE ${PINPOOL_OPEN_MPI_4_1_INCLUDE_DIRS})
target_link_libraries(mca_mpool_pinpool PRIVATE pinpool ${PINPOOL_OPAL_LIBRARY})
# Open MPI may free through a component that it has closed.
target_link_options(mca_mpool_pinpool PRIVATE LINKER:-z,nodelete)
set_target_properties(mca_mpool_pinpool PROPERTIES
  PREFIX "" INSTALL_RPATH "$ORIGIN/../.."
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${bin_to_plugins})
if(PINPOOL_INSTALL)
  install(TARGETS mca_mpool_pinpool DESTINATION ${CMAKE_INSTALL_LIBDIR}/pinpool/openmpi)
endif()
