add_executable(steps probe.cpp steps.cpp)
target_link_libraries(steps PRIVATE rushlight::runtime)
