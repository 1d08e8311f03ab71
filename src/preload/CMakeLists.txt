function(add_preloaded target name)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  # A first call must not enter the loader, which may be the caller.
  target_link_options(${target} PRIVATE LINKER:-z,now)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${module_folder}
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  if(PINPOOL_INSTALL)
    install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pinpool)
  endif()
endfunction()

# What `pinpool mpirun` preloads, since Open MPI loads the plug-ins only in MPI_Init.
add_preloaded(pinpool_fork pinpool-fork first_handlers.c asan_options.c)

# What `pinpool run` preloads: the whole library, and the malloc family. It has the library's soname,
# so that a program or plug-in that uses pinpool finds this heap.
file(GLOB preload_sources CONFIGURE_DEPENDS *.cpp)
add_preloaded(pinpool_malloc pinpool-malloc ${preload_sources} $<TARGET_OBJECTS:pinpool_objects>
              first_handlers.c asan_options.c ../compat/refusal_0_1.c ../compat/rights_0_1.c)
target_link_libraries(pinpool_malloc PRIVATE pinpool_internals Threads::Threads)
target_compile_options(pinpool_malloc PRIVATE -fno-builtin)

# libc's functions stay without a version, and so match any that a program asks for. Those that UCX
# patches have glibc's first; see page_calls.cpp.
set(first_glibc_version GLIBC_2.17)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(first_glibc_version GLIBC_2.2.5)
endif()
target_compile_definitions(pinpool_malloc PRIVATE PINPOOL_FIRST_GLIBC_VERSION="${first_glibc_version}")
set(further_versions "${first_glibc_version} {};")
set(hidden_symbols "_Z*; __wrap_*; peers_*_0_1; versioned_*")
configure_file(../exports.map.in exports.map @ONLY)
target_link_options(pinpool_malloc PRIVATE
  LINKER:-soname,$<TARGET_SONAME_FILE_NAME:pinpool>
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map
  # The host's libstdc++ would keep out a newer one that the program brings, as conda's Python does.
  -static-libstdc++ LINKER:--exclude-libs,ALL
  # See own_calls.cpp and fork_calls.cpp.
  LINKER:--wrap=madvise,--wrap=pinpool_first_atfork)
set_target_properties(pinpool_malloc PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/exports.map)

# What it also preloads before an allocator that has its own operator new.
add_preloaded(pinpool_new pinpool-new new_operators.c)
# The operators throw through these functions, and a tail call keeps the caller's address. They call
# each other through the loader, since the program may have replaced some.
target_compile_options(pinpool_new PRIVATE -fexceptions -O2 -fsemantic-interposition)
add_dependencies(pinpool_malloc pinpool_new)
