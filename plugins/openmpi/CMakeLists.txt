# Components are built on Open MPI's inner headers, which hold for one release series.
set(PINPOOL_OPEN_MPI_SOURCE "" CACHE PATH
    "The source tree of the installed Open MPI, for inner headers that its package lacks")
pkg_check_modules(PINPOOL_OMPI QUIET ompi-c)
string(REGEX MATCH "^(4\\.1|5\\.0)\\." series "${PINPOOL_OMPI_VERSION}")
set(series ${CMAKE_MATCH_1})
find_path(PINPOOL_OPAL_FOLDER opal/mca/mpool/mpool.h HINTS ${PINPOOL_OMPI_INCLUDE_DIRS}
          PATH_SUFFIXES openmpi)
find_library(PINPOOL_OPAL_LIBRARY open-pal HINTS ${PINPOOL_OMPI_LIBRARY_DIRS})
if(NOT series OR NOT PINPOOL_OPAL_FOLDER OR NOT PINPOOL_OPAL_LIBRARY)
  message(STATUS "No Open MPI plug-ins: they need Open MPI 4.1 or 5.0 with its development headers")
  return()
endif()
set(include_folders ${PINPOOL_OMPI_INCLUDE_DIRS} ${PINPOOL_OPAL_FOLDER})
set(libraries ${PINPOOL_OPAL_LIBRARY})

if(series STREQUAL "5.0")
  set(threads_header opal/mca/threads/pthreads/threads_pthreads_mutex.h)
  if(NOT EXISTS ${PINPOOL_OPAL_FOLDER}/${threads_header})
    if(NOT PINPOOL_OPEN_MPI_SOURCE)
      message(STATUS "No Open MPI plug-ins: this Open MPI lacks ${threads_header}; "
                     "name its source tree in PINPOOL_OPEN_MPI_SOURCE")
      return()
    endif()
    get_filename_component(source "${PINPOOL_OPEN_MPI_SOURCE}" ABSOLUTE BASE_DIR ${PROJECT_SOURCE_DIR})
    set(version "")
    if(EXISTS ${source}/VERSION)
      file(STRINGS ${source}/VERSION version REGEX "^(major|minor|release)=")
      list(TRANSFORM version REPLACE ".*=" "")
      list(JOIN version . version)
    endif()
    if(NOT version STREQUAL PINPOOL_OMPI_VERSION)
      message(FATAL_ERROR "PINPOOL_OPEN_MPI_SOURCE is ${source}, which is not the source tree of the "
                          "installed Open MPI ${PINPOOL_OMPI_VERSION}")
    endif()
    list(APPEND include_folders ${source})
  endif()
  # Open MPI's headers include PMIx's, and their macros call that library.
  pkg_check_modules(PINPOOL_PMIX QUIET pmix)
  if(NOT PINPOOL_PMIX_FOUND)
    message(STATUS "No Open MPI plug-ins: with Open MPI 5.0 they need PMIx's development files")
    return()
  endif()
  list(APPEND include_folders ${PINPOOL_PMIX_INCLUDE_DIRS})
  list(APPEND libraries ${PINPOOL_PMIX_LINK_LIBRARIES})
endif()

# What changes the structures that components share with Open MPI. `pinpool mpirun` describes the MPI
# that it is about to start in the same words, and compares.
file(READ ${PINPOOL_OPAL_FOLDER}/opal_config.h configuration)
set(built_for "Open MPI ${series}")
if(configuration MATCHES "#define OPAL_CUDA_SUPPORT 1")
  string(APPEND built_for " with CUDA support")
endif()
if(configuration MATCHES "#define OPAL_ENABLE_DEBUG 1")
  string(APPEND built_for " built for debugging")
endif()
set(plugin_folder ${module_folder}/openmpi)
file(WRITE ${plugin_folder}/built-for "${built_for}\n")
if(PINPOOL_INSTALL)
  install(FILES ${plugin_folder}/built-for DESTINATION ${CMAKE_INSTALL_LIBDIR}/pinpool/openmpi
          COMPONENT openmpi)
endif()

function(add_component name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE ${include_folders})
  target_link_libraries(${name} PRIVATE pinpool ${libraries} Threads::Threads)
  # Open MPI may free through a component that it has closed, and the library has threads.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
  # Open MPI's free lists use a 16-byte compare-and-swap, in its headers.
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
add_component(mca_coll_pinpool coll.c)
target_link_libraries(mca_coll_pinpool PRIVATE pinpool_mpi_front ${PINPOOL_OMPI_LINK_LIBRARIES})
add_component(mca_btl_pinpool btl/atomics.c btl/component.c btl/copy.c btl/eager.c btl/errand_board.c
                              btl/errands.c btl/host.c btl/one_sided.c btl/outbox.c btl/receive.c btl/send.c)
# Link-time optimization, since a poll calls into each of the BTL's files.
include(CheckIPOSupported)
check_ipo_supported(RESULT can_optimize_whole LANGUAGES C)
if(PINPOOL_UNITY)
  set_target_properties(mca_btl_pinpool PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${can_optimize_whole})
endif()
