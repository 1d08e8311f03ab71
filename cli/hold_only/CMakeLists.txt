add_executable(pinpool_hold_only main.cpp ../holding.cpp ../output.cpp)
target_include_directories(pinpool_hold_only PRIVATE ..)
target_link_libraries(pinpool_hold_only PRIVATE pinpool_static pinpool_internals)
set_target_properties(pinpool_hold_only PROPERTIES OUTPUT_NAME pinpool)
