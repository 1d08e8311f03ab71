add_test(NAME hold_only COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hold_only.sh
                                $<TARGET_FILE:pinpool_hold_only>)
set_tests_properties(hold_only PROPERTIES TIMEOUT 300)

# Never built: it tells clang-tidy how to read it.
add_library(wheel_sources OBJECT EXCLUDE_FROM_ALL neighbour.cpp)
target_link_libraries(wheel_sources PRIVATE pinpool::pinpool)
