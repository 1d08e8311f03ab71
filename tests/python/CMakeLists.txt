# What `make test-python` runs beside the package.
add_executable(python_peer peer.c)
target_link_libraries(python_peer PRIVATE pinpool::pinpool)
set_target_properties(python_peer PROPERTIES EXCLUDE_FROM_ALL ON)
