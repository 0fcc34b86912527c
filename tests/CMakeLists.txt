add_executable(replay devices/replay.cpp)
target_link_libraries(replay PRIVATE rushlight::runtime)
if(NOT RUSHLIGHT_COMPILER)
  target_link_options(replay PRIVATE -static)
  return()
endif()

find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
# The one file of the importers that these need spares building the others with the sanitizers.
add_executable(rushlight_tests harness.cpp ${sources} ${PROJECT_SOURCE_DIR}/src/import/language.cpp)
target_include_directories(rushlight_tests PRIVATE .)
target_link_libraries(rushlight_tests PRIVATE rushlight_compiler rushlight_text GTest::gmock GTest::gtest_main)
gtest_discover_tests(rushlight_tests DISCOVERY_MODE PRE_TEST)

add_library(recording_driver MODULE backends/recording_driver.cpp)
