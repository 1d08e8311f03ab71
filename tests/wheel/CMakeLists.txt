add_test(NAME hold_only COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hold_only.sh
                                $<TARGET_FILE:pinpool_hold_only>)
set_tests_properties(hold_only PROPERTIES TIMEOUT 300)
