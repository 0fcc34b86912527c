find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(rushlight_tests ${sources})
target_include_directories(rushlight_tests PRIVATE .)
target_link_libraries(rushlight_tests PRIVATE rushlight_compiler GTest::gtest_main)
gtest_discover_tests(rushlight_tests DISCOVERY_MODE PRE_TEST)
