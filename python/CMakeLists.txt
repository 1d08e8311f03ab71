find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS extension/*.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_compile_options(nanobind-static PRIVATE -w)
pinpool_join_by_folder(_native)
# The library is inside the module, so that a wheel needs no installed copy and clashes with none.
target_link_libraries(_native PRIVATE pinpool::pinpool_static ${CMAKE_DL_LIBS})
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION pinpool)
