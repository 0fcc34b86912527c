add_executable(replay devices/replay.cpp)
target_link_libraries(replay PRIVATE rushlight::runtime)
target_include_directories(replay PRIVATE .)
add_executable(microkernel_bench ../bench/microkernels.cpp)
target_link_libraries(microkernel_bench PRIVATE rushlight::runtime)
if(NOT RUSHLIGHT_COMPILER)
  target_link_options(replay PRIVATE -static)
  target_link_options(microkernel_bench PRIVATE -static)
  return()
endif()

find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(rushlight_tests harness.cpp ${sources})
target_include_directories(rushlight_tests PRIVATE .)
target_compile_definitions(rushlight_tests PRIVATE RUSHLIGHT_RELEASED_FILES="${CMAKE_CURRENT_SOURCE_DIR}/compatibility")
target_link_libraries(rushlight_tests PRIVATE rushlight_cpu rushlight_import rushlight_process rushlight_text GTest::gmock GTest::gtest_main)
gtest_discover_tests(rushlight_tests DISCOVERY_MODE PRE_TEST)

add_executable(declining_backend backends/declining_backend.cpp)
target_link_libraries(declining_backend PRIVATE rushlight::compiler)
add_library(recording_driver MODULE backends/recording_driver.cpp)
add_library(older_gpu MODULE backends/older_gpu.cpp)
target_link_libraries(older_gpu PRIVATE ${CMAKE_DL_LIBS})

# Every build compiles it, so that the linter sees it.
add_library(fuzz_targets OBJECT fuzz/targets.cpp)
target_link_libraries(fuzz_targets PUBLIC rushlight_debug)
if(RUSHLIGHT_FUZZER)
  add_executable(rushlight_fuzz)
  target_link_libraries(rushlight_fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)

  # The thread sanitizer cannot share a program with the others, so this has its own copy of the pool.
  add_executable(thread_pool_races runtime/thread_pool_races.cpp ../src/host/thread_pool.cpp ../src/os/platform.cpp
                                   ../src/host/model_mutex.cpp)
  target_include_directories(thread_pool_races PRIVATE ../src ../include)
  find_package(fmt REQUIRED)
  target_link_libraries(thread_pool_races PRIVATE fmt::fmt)
  target_compile_options(thread_pool_races PRIVATE -fno-sanitize=all -fsanitize=thread)
  target_link_options(thread_pool_races PRIVATE -fno-sanitize=all -fsanitize=thread)
  add_test(NAME ThreadPool.HasNoRaces COMMAND thread_pool_races)
endif()
