cmake_minimum_required(VERSION 3.25)
project(pinpool VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Shared memory pools that survive a crash, and a registration cache")

include(GNUInstallDirs)

# A project that fetches pinpool gets neither its tests nor its install rules, unless it asks.
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests, examples and benchmarks" ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()
option(PINPOOL_CLI "Build the pinpool command" ${PROJECT_IS_TOP_LEVEL})
option(PINPOOL_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(PINPOOL_FUZZ "Build the fuzzers, which needs Clang" OFF)
option(PINPOOL_WERROR "Treat warnings as errors" OFF)
set(PINPOOL_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion
                    $<$<BOOL:${PINPOOL_WERROR}>:-Werror>)
if(PINPOOL_SANITIZE)
  add_compile_options(-fsanitize=${PINPOOL_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PINPOOL_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(tl-expected REQUIRED)
find_library(PINPOOL_NUMA_LIBRARY numa REQUIRED)
find_path(PINPOOL_XXHASH_FOLDER xxhash.h REQUIRED)

# Parsing these is nearly half of the time of a build. A project that fetches pinpool builds without,
# which also shows that every file has the includes that it needs.
function(pinpool_precompile target)
  set(headers algorithm array atomic chrono functional list map memory memory_resource mutex optional
              span string thread vector fmt/core.h tl/expected.hpp ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  if(PROJECT_IS_TOP_LEVEL)
    target_precompile_headers(${target} PRIVATE ${headers})
  endif()
endfunction()

add_subdirectory(src)
if(PINPOOL_CLI OR (PROJECT_IS_TOP_LEVEL AND BUILD_TESTING))
  add_subdirectory(cli/movers)
endif()
if(PINPOOL_CLI)
  add_subdirectory(cli)
endif()
if(PINPOOL_INSTALL)
  include(cmake/install.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
if(PINPOOL_FUZZ OR (PROJECT_IS_TOP_LEVEL AND BUILD_TESTING))
  enable_testing()
  add_subdirectory(tests/fuzz)
endif()
