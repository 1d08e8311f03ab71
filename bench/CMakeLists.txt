find_package(benchmark QUIET)
find_package(iceoryx_posh 2 QUIET)
find_path(PINPOOL_BOOST_FOLDER boost/interprocess/managed_shared_memory.hpp)
find_path(PINPOOL_MIMALLOC_FOLDER mimalloc.h PATH_SUFFIXES mimalloc-3.4 mimalloc)
find_library(PINPOOL_MIMALLOC_LIBRARY mimalloc)
if(NOT benchmark_FOUND OR NOT iceoryx_posh_FOUND OR NOT PINPOOL_BOOST_FOLDER
   OR NOT PINPOOL_MIMALLOC_LIBRARY)
  message(STATUS "No benchmarks: they need Google Benchmark, iceoryx, Boost's headers and mimalloc")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(pinpool_bench EXCLUDE_FROM_ALL ${sources})
target_include_directories(pinpool_bench SYSTEM PRIVATE ${PINPOOL_BOOST_FOLDER}
                                                        ${PINPOOL_MIMALLOC_FOLDER})
# The shared library, as a program would use it.
target_link_libraries(pinpool_bench PRIVATE pinpool benchmark::benchmark fmt::fmt-header-only
                                            ${PINPOOL_MIMALLOC_LIBRARY} iceoryx_posh::iceoryx_posh
                                            Threads::Threads)
