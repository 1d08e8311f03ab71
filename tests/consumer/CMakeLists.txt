# A project outside pinpool's tree, which builds the examples.
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)

if(PINPOOL_URL)
  include(FetchContent)
  FetchContent_Declare(pinpool GIT_REPOSITORY ${PINPOOL_URL} GIT_TAG ${PINPOOL_COMMIT})
  FetchContent_MakeAvailable(pinpool)
else()
  find_package(pinpool 0.1 REQUIRED)
endif()

add_executable(pipeline ${EXAMPLES}/pipeline.cpp)
target_link_libraries(pipeline PRIVATE pinpool::pinpool)
add_executable(crash ${EXAMPLES}/crash.c)
target_link_libraries(crash PRIVATE pinpool::pinpool_static)

foreach(name frames kv_cache)
  file(GLOB sources ${EXAMPLES}/${name}/*.c ${EXAMPLES}/${name}/*.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE pinpool::pinpool)
endforeach()
