# A program with AddressSanitizer on the library as it was built, with the sanitizer or without.
add_executable(pinpool_asan_cases cases.c)
target_compile_options(pinpool_asan_cases PRIVATE -O0 -fsanitize=address)
target_link_options(pinpool_asan_cases PRIVATE -fsanitize=address)
target_link_libraries(pinpool_asan_cases PRIVATE pinpool)

# Older sanitizers cannot start where the kernel randomizes addresses widely.
set(run setarch -R $<TARGET_FILE:pinpool_asan_cases>)
foreach(size 64 5000 20480 1048576)
  foreach(fault use_after_free overrun overrun_after_realloc use_after_drop)
    add_test(NAME asan_${fault}_${size} COMMAND ${run} ${fault} ${size})
    set_tests_properties(asan_${fault}_${size} PROPERTIES ENVIRONMENT PINPOOL_ASAN=on
      PASS_REGULAR_EXPRESSION "about to go wrong.*AddressSanitizer: use-after-poison")
  endforeach()
  add_test(NAME asan_correct_use_${size} COMMAND ${run} correct_use ${size})
  set_tests_properties(asan_correct_use_${size} PROPERTIES ENVIRONMENT PINPOOL_ASAN=on)
endforeach()
add_test(NAME asan_switched_off COMMAND ${run} use_after_free 64)
set_tests_properties(asan_switched_off PROPERTIES ENVIRONMENT PINPOOL_ASAN=off)
