cmake_minimum_required(VERSION 3.25)
project(rushlight VERSION 0.1.0 LANGUAGES CXX)

include(cmake/add_runtime.cmake)
# Without an operating system there is nothing else to build.
if(CMAKE_SYSTEM_NAME STREQUAL Generic)
  return()
endif()

string(COMPARE NOTEQUAL "${CMAKE_CROSSCOMPILING}" TRUE is_native)
option(RUSHLIGHT_COMPILER "Build the compiler and the command, and not only the runtime" ${is_native})
option(RUSHLIGHT_TEXT "Generate text, which needs Oniguruma, utf8proc and simdjson. The compiler always has it" OFF)
option(RUSHLIGHT_VULKAN "Run shaders and VGF files, which needs Vulkan's headers. The compiler always does" OFF)
option(RUSHLIGHT_QNN "Run Qualcomm's context binaries, which needs protozero. The compiler always does" OFF)
option(RUSHLIGHT_PYTHON "Build the Python package's native module" OFF)
option(RUSHLIGHT_TESTS "Build the C++ tests and examples" OFF)
option(RUSHLIGHT_FUZZER "Instrument the libraries for libFuzzer, which needs Clang" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# A parent project's build type is its own. If it has none, our targets alone are optimised.
add_compile_options("$<$<CONFIG:>:-O3;-DNDEBUG>")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Sizes, axes and positions are signed, and designated initializers leave fields at their defaults.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)

if(RUSHLIGHT_TESTS AND RUSHLIGHT_PYTHON)
  # ExecuTorch's wheel has its headers and library.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import executorch; print(executorch.__path__[0], end='')"
                  OUTPUT_VARIABLE executorch_folder COMMAND_ERROR_IS_FATAL ANY)
  find_package(executorch CONFIG REQUIRED PATHS ${executorch_folder}/share/cmake NO_DEFAULT_PATH)
endif()
# The wheel defines its targets only for CMake 3.28 and later.
if(executorch_FOUND AND NOT TARGET executorch::runtime AND EXISTS ${executorch_DIR}/../../lib/libexecutorch.so)
  add_library(executorch::runtime INTERFACE IMPORTED GLOBAL)
  target_include_directories(executorch::runtime INTERFACE ${EXECUTORCH_INCLUDE_DIRS})
  target_compile_definitions(executorch::runtime INTERFACE ${EXECUTORCH_COMPILE_DEFINITIONS})
  target_link_libraries(executorch::runtime INTERFACE ${executorch_DIR}/../../lib/libexecutorch.so)
endif()

add_subdirectory(src)
include(cmake/install.cmake)
if(RUSHLIGHT_PYTHON)
  add_subdirectory(python)
endif()
if(RUSHLIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
