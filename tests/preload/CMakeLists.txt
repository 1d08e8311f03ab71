add_library(early_handlers SHARED early_handlers.c)
add_executable(pinpool_preload_tests as_private_test.cpp direct_calls_test.cpp forks_test.cpp shared_test.cpp
               ../support/child.cpp)
target_include_directories(pinpool_preload_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(pinpool_preload_tests PRIVATE pinpool early_handlers GTest::gtest_main ${CMAKE_DL_LIBS})
# A compiler may otherwise leave out an allocation, or a write before a free.
target_compile_options(pinpool_preload_tests PRIVATE -O0 -fno-builtin -Wno-dangling-else)
add_library(large_tls MODULE large_tls.c)
add_library(deep_bound MODULE deep_bound.c)
target_compile_definitions(pinpool_preload_tests PRIVATE LARGE_TLS_MODULE="$<TARGET_FILE:large_tls>"
                                                         DEEP_BOUND_MODULE="$<TARGET_FILE:deep_bound>")
add_dependencies(pinpool_preload_tests pinpool_malloc large_tls deep_bound)

add_executable(own_malloc own_malloc.c)
target_link_libraries(own_malloc PRIVATE early_handlers)
add_test(NAME fork_handlers_beside_own_malloc COMMAND own_malloc)
set_tests_properties(fork_handlers_beside_own_malloc PROPERTIES
                     ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:pinpool_fork>)

# This run shows that the tests expect what private memory really does.
add_test(NAME malloc_of_glibc COMMAND pinpool_preload_tests --gtest_filter=AsPrivate.*)
function(add_preload_test allocator library)
  add_test(NAME shared_malloc_on_${allocator} COMMAND pinpool_cli run $<TARGET_FILE:pinpool_preload_tests>)
  set_tests_properties(shared_malloc_on_${allocator} PROPERTIES TIMEOUT 300
                                                                ENVIRONMENT LD_PRELOAD=${library})
endfunction()
add_preload_test(glibc "")
add_preload_test(jemalloc libjemalloc.so.2)
add_preload_test(tcmalloc libtcmalloc_minimal.so.4)
add_preload_test(mimalloc ${PINPOOL_TEST_MIMALLOC})
