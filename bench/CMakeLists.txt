find_package(benchmark QUIET)
find_package(iceoryx_posh 2 QUIET)
find_path(PINPOOL_BOOST_FOLDER boost/interprocess/managed_shared_memory.hpp)
find_path(PINPOOL_MIMALLOC_FOLDER mimalloc.h PATH_SUFFIXES mimalloc-3.4 mimalloc)
find_library(PINPOOL_MIMALLOC_LIBRARY mimalloc)
find_path(PINPOOL_UCX_FOLDER ucs/memory/rcache.h)
find_library(PINPOOL_UCX_LIBRARY ucs)
if(NOT benchmark_FOUND OR NOT iceoryx_posh_FOUND OR NOT PINPOOL_BOOST_FOLDER
   OR NOT PINPOOL_MIMALLOC_LIBRARY OR NOT PINPOOL_UCX_FOLDER OR NOT PINPOOL_UCX_LIBRARY)
  message(STATUS "No benchmarks: they need Google Benchmark, iceoryx, Boost, mimalloc and UCX")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(pinpool_bench EXCLUDE_FROM_ALL ${sources})
target_include_directories(pinpool_bench SYSTEM PRIVATE ${PINPOOL_BOOST_FOLDER}
                                                        ${PINPOOL_MIMALLOC_FOLDER}
                                                        ${PINPOOL_UCX_FOLDER})
# UCX patches libc, so it is not linked: only the workers that measure it load it.
set_source_files_properties(ucx_cache.cpp PROPERTIES
  COMPILE_DEFINITIONS UCX_LIBRARY="${PINPOOL_UCX_LIBRARY}")
# The shared library, as a program would use it.
target_link_libraries(pinpool_bench PRIVATE pinpool benchmark::benchmark fmt::fmt-header-only
                                            ${PINPOOL_MIMALLOC_LIBRARY} iceoryx_posh::iceoryx_posh
                                            Threads::Threads)
