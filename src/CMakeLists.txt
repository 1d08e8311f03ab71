file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/src/preload/[^/]*$")

# Build settings for the library, and for the tests and the command, which also use its inner
# headers.
add_library(pinpool_internals INTERFACE)
target_include_directories(pinpool_internals INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(pinpool_internals SYSTEM INTERFACE ${PINPOOL_XXHASH_FOLDER})
target_link_libraries(pinpool_internals INTERFACE fmt::fmt-header-only tl::expected)

# The reductions' loops choose between floats, which is vectorized only if no comparison may trap.
set_source_files_properties(collective/kernels.cpp PROPERTIES
  COMPILE_OPTIONS -fno-trapping-math SKIP_PRECOMPILE_HEADERS ON)

function(add_library_sources target type)
  add_library(${target} ${type} ${sources})
  target_link_libraries(${target} PRIVATE pinpool_internals)
  pinpool_precompile(${target})
  # Vectorized copies of small structs stall on the narrow stores that have just filled them.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition -fno-tree-slp-vectorize)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  pinpool_join_by_folder(${target} cache pool pool/snapshot registration peer runtime)
endfunction()
add_library_sources(pinpool_objects OBJECT)

# compat/ is for binaries of earlier releases, which never meet the archive.
add_library(pinpool SHARED $<TARGET_OBJECTS:pinpool_objects> compat/refusal_0_1.c
                           compat/rights_0_1.c)
target_include_directories(pinpool PRIVATE ${PROJECT_SOURCE_DIR}/include)
add_library(pinpool_static STATIC $<TARGET_OBJECTS:pinpool_objects>)
set(expected tl::expected)
if(PINPOOL_WHEEL)
  set(expected $<BUILD_INTERFACE:tl::expected>)  # A wheel has that header among its own.
endif()
foreach(library pinpool pinpool_static)
  add_library(pinpool::${library} ALIAS ${library})
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${library} INTERFACE cxx_std_20)
  target_link_libraries(${library} INTERFACE ${expected} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME pinpool)
endforeach()

set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set(hidden_symbols *)
configure_file(exports.map.in ${exports} @ONLY)
target_link_options(pinpool PRIVATE LINKER:--version-script=${exports}
                                    LINKER:-Bsymbolic-functions)
set_target_properties(pinpool PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

# A sanitizer has a malloc of its own.
if(PINPOOL_CLI AND NOT PINPOOL_SANITIZE)
  add_subdirectory(preload)
endif()

# The tests' build of the library, with assertions and the switches of core/assert.hpp. Nobody
# installs a sanitizer's build, so there one build serves for both.
if(PINPOOL_SANITIZE)
  target_compile_definitions(pinpool_internals INTERFACE PINPOOL_CHECKED)
  add_library(pinpool_checked ALIAS pinpool_static)
elseif(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  add_library_sources(pinpool_checked STATIC)
  target_compile_definitions(pinpool_checked PUBLIC PINPOOL_CHECKED)
  target_link_libraries(pinpool_checked PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  # clang-tidy reads each file once, and so reads this build, which has all the code.
  set_target_properties(pinpool_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
