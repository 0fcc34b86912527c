find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS native/module.cpp native/arrays.cpp native/compile.cpp native/debug.cpp native/errors.cpp
                    native/graph.cpp native/lock.cpp native/quantization.cpp native/tasks.cpp native/text.cpp)
target_link_libraries(_native PRIVATE rushlight_debug rushlight_tasks)
if(SKBUILD)
  install(TARGETS _native DESTINATION .)
else()
  # Beside the package's sources, so that they can be imported where they are.
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/rushlight)
endif()
