if(PINPOOL_UNITY_TESTS)
  set(PINPOOL_UNITY ON)
  # clang-tidy looks for its settings beside the files that CMake generates.
  configure_file(.clang-tidy .clang-tidy COPYONLY)
endif()

find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
include(GoogleTest)

# These tests run on the checked build. The soak, the examples and the other programs run on the
# build that is installed.
set(tested_library pinpool_checked)
add_subdirectory(support)

# The other folders have programs of their own.
set(host_folders c_api host_process peer pool recovery registration runtime sharing snapshot
                 store window)
list(TRANSFORM host_folders APPEND /*.c* OUTPUT_VARIABLE patterns)
file(GLOB host_sources CONFIGURE_DEPENDS *.cpp ${patterns})
add_executable(pinpool_tests ${host_sources})
pinpool_precompile(pinpool_tests filesystem fstream random gtest/gtest.h)
target_link_libraries(pinpool_tests PRIVATE test_support rapidcheck pinpool_movers)
set_source_files_properties(snapshot/snapshot_format_test.cpp store/containers_test.cpp PROPERTIES
  COMPILE_DEFINITIONS TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
find_path(PINPOOL_XPMEM_FOLDER xpmem.h)
if(PINPOOL_XPMEM_FOLDER)
  set_source_files_properties(peer/xpmem_test.cpp PROPERTIES
    COMPILE_DEFINITIONS HAS_XPMEM_HEADER COMPILE_OPTIONS "-isystem;${PINPOOL_XPMEM_FOLDER}")
endif()
gtest_discover_tests(pinpool_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER -Slow*
                     PROPERTIES TIMEOUT 300)
gtest_discover_tests(pinpool_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER Slow*
                     TEST_LIST slow_tests PROPERTIES TIMEOUT 600 LABELS slow)

file(GLOB guest_sources CONFIGURE_DEPENDS guest/*.cpp)
add_executable(pinpool_guest_tests ${guest_sources})
target_link_libraries(pinpool_guest_tests PRIVATE test_support pinpool_movers)
set_target_properties(pinpool_tests pinpool_guest_tests PROPERTIES
                      UNITY_BUILD ${PINPOOL_UNITY} UNITY_BUILD_BATCH_SIZE 12)
# Its fixture would hide pinpool::Threads from the other files of a batch.
set_source_files_properties(pool/threads_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_executable(pinpool_criu_job criu/job.cpp)
target_link_libraries(pinpool_criu_job PRIVATE pinpool_movers pinpool_static pinpool_internals)
target_compile_options(pinpool_criu_job PRIVATE -O0)
add_test(NAME guest COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/guest/host_peer.py
  ${PROJECT_SOURCE_DIR}/tools/run-in-guest
  ${CMAKE_CURRENT_SOURCE_DIR}/guest/run.sh ${PROJECT_BINARY_DIR})
set_tests_properties(guest PROPERTIES LABELS guest SKIP_RETURN_CODE 77 TIMEOUT 900)

add_subdirectory(backend)
add_subdirectory(collective)
add_subdirectory(faults)
add_subdirectory(gpu)
add_subdirectory(monitor)
if(TARGET pinpool_malloc AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(preload)
endif()
add_subdirectory(python)
add_subdirectory(soak)
if(NOT PINPOOL_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(ucx)
  add_subdirectory(unloading)
endif()
if(NOT PINPOOL_SANITIZE MATCHES "thread")
  add_subdirectory(asan)
endif()

if(PINPOOL_CLI)
  add_executable(pinpool_test_worker worker/main.cpp)
  target_link_libraries(pinpool_test_worker PRIVATE pinpool_checked pinpool_internals)
  set(programs TESTED_COMMAND=$<TARGET_FILE:pinpool_cli>
               TEST_WORKER=$<TARGET_FILE:pinpool_test_worker>)
  foreach(suite command command_looking command_joining command_snapshot command_host command_manual)
    # -B keeps the shared module's bytecode out of the source tree.
    add_test(NAME ${suite}
             COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/cli/${suite}_test.py -v)
    set_tests_properties(${suite} PROPERTIES TIMEOUT 300 ENVIRONMENT "${programs}")
  endforeach()
  if(TARGET pinpool_malloc)
    set(run_test Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/cli/command_run_test.py -v)
    add_test(NAME command_run COMMAND ${run_test} Run)
    add_test(NAME command_run_programs COMMAND ${run_test} Programs)
    set_tests_properties(command_run command_run_programs PROPERTIES TIMEOUT 300
                                                                     ENVIRONMENT "${programs}")
    set_tests_properties(command_run_programs PROPERTIES LABELS slow)
  endif()
  set_property(TEST command_manual APPEND PROPERTY ENVIRONMENT
               MANUAL_PAGE=${PROJECT_BINARY_DIR}/cli/pinpool.1)
  set(completion Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/cli/command_completion_test.py -v)
  add_test(NAME completion COMMAND ${completion} Offers Bash)
  add_test(NAME completion_elsewhere COMMAND ${completion} Zsh Fish)
  set_tests_properties(completion completion_elsewhere PROPERTIES TIMEOUT 300
                                                                  ENVIRONMENT "${programs}")
  set_tests_properties(completion_elsewhere PROPERTIES LABELS slow)
  add_test(NAME guest_selftest COMMAND ${PROJECT_SOURCE_DIR}/tools/run-in-guest
           ${CMAKE_CURRENT_SOURCE_DIR}/guest/selftest.sh $<TARGET_FILE:pinpool_cli>)
  # Runs after the test `guest`, so that the two do not both build the guest's image.
  set_tests_properties(guest_selftest PROPERTIES LABELS guest SKIP_RETURN_CODE 77 TIMEOUT 900
                                                 DEPENDS guest)
  set(old_kernel ${CMAKE_CURRENT_SOURCE_DIR}/guest/old_kernel.sh)
  add_test(NAME guest_linux_5_10 COMMAND env GUEST_RELEASE=bullseye
           ${PROJECT_SOURCE_DIR}/tools/run-in-guest ${old_kernel} linux-5.10 ${PROJECT_BINARY_DIR})
  add_test(NAME gvisor COMMAND ${PROJECT_SOURCE_DIR}/tools/run-in-gvisor ${old_kernel} gvisor
                               ${PROJECT_BINARY_DIR})
  set_tests_properties(guest_linux_5_10 gvisor PROPERTIES LABELS guest SKIP_RETURN_CODE 77 TIMEOUT 900)
endif()

# This target is never built: it tells clang-tidy how to read the sources that scripts compile.
add_library(scripts_sources OBJECT EXCLUDE_FROM_ALL releases/owner.c releases/peer_0_1.c
                                                    releases/program.cpp wheel/neighbour.cpp)
target_link_libraries(scripts_sources PRIVATE pinpool_internals)
if(TARGET mca_mpool_pinpool)
  target_sources(scripts_sources PRIVATE mpi/collectives.c openmpi/ranks/early_handlers.c)
  target_include_directories(scripts_sources SYSTEM PRIVATE ${PINPOOL_OMPI_INCLUDE_DIRS})
endif()
if(NOT PINPOOL_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME other_releases COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/releases/other_releases.sh
                                       $<TARGET_FILE:pinpool>)
  set_tests_properties(other_releases PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(PINPOOL_CLI AND PINPOOL_INSTALL AND NOT PINPOOL_SANITIZE)
  if(NOT CMAKE_CROSSCOMPILING)
    add_subdirectory(guide)
  endif()
  add_test(NAME installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consumer/installed.sh
                                  ${PROJECT_BINARY_DIR})
  if(TARGET mca_mpool_pinpool AND PINPOOL_OMPI_VERSION VERSION_GREATER_EQUAL 5)
    # Open MPI 5's launcher cannot be told to keep to loopback.
    add_test(NAME open_mpi COMMAND sh -c "echo 'skipped: make test-open-mpi-5 tests Open MPI 5'; exit 77")
  elseif(TARGET mca_mpool_pinpool)
    add_test(NAME open_mpi WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
             COMMAND Python3::Interpreter -B -m unittest -v openmpi.alloc_mem_test
                     openmpi.launcher_test openmpi.transport_test openmpi.programs_test
                     openmpi.shared_malloc_test openmpi.collectives_test)
  else()
    add_test(NAME open_mpi COMMAND sh -c "echo 'skipped: there are no Open MPI plug-ins'; exit 77")
  endif()
  # Ranks that yield to another test's busy process lose a time slice for each message.
  set_tests_properties(open_mpi PROPERTIES LABELS slow SKIP_RETURN_CODE 77 TIMEOUT 600 PROCESSORS 2
                       ENVIRONMENT "${programs};BUILD_FOLDER=${PROJECT_BINARY_DIR};PYTHONPATH=cli")
  add_test(NAME fetched COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consumer/fetched.sh)
  set_tests_properties(fetched PROPERTIES LABELS slow SKIP_RETURN_CODE 77 TIMEOUT 900)
endif()
