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

find_path(PINPOOL_UCX_FOLDER ucs/memory/rcache.h)
find_library(PINPOOL_UCX_LIBRARY ucs)
find_library(PINPOOL_UCM_LIBRARY ucm)
if(PINPOOL_UCX_FOLDER AND PINPOOL_UCX_LIBRARY AND PINPOOL_UCM_LIBRARY)
  add_library(ucx_hooks MODULE ucx_hooks.c)
  target_include_directories(ucx_hooks SYSTEM PRIVATE ${PINPOOL_UCX_FOLDER})
  # libucm needs libucs, and does not name it.
  target_link_options(ucx_hooks PRIVATE LINKER:--no-as-needed)
  target_link_libraries(ucx_hooks PRIVATE ${PINPOOL_UCM_LIBRARY} ${PINPOOL_UCX_LIBRARY})
  add_preload_test(ucx $<TARGET_FILE:ucx_hooks>)
else()
  add_test(NAME shared_malloc_on_ucx COMMAND sh -c "echo 'skipped: there is no UCX'; exit 77")
endif()
set_tests_properties(shared_malloc_on_ucx PROPERTIES LABELS slow SKIP_RETURN_CODE 77)
