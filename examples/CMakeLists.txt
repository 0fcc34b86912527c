add_executable(native_kernel native_kernel.cpp)
target_link_libraries(native_kernel PRIVATE rushlight::runtime)
