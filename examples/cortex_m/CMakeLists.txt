# Firmware that runs one model on one input, for Arm's MPS2 and MPS3 boards. See docs/devices.md.
cmake_minimum_required(VERSION 3.25)
project(firmware C CXX)

set(MODEL "" CACHE FILEPATH "A .pte file with one input and one output")
set(INPUT "" CACHE FILEPATH "The bytes of its input")
option(CMAKE_INTERPROCEDURAL_OPTIMIZATION "Optimize at link time, which saves an eighth of the code" ON)
if(NOT EXISTS "${MODEL}" OR NOT EXISTS "${INPUT}")
  message(FATAL_ERROR "Give -DMODEL=model.pte and -DINPUT=input.bin, each with its whole path")
endif()

add_subdirectory(../.. rushlight)
rushlight_add_runtime(runtime MODELS ${MODEL})

add_executable(firmware board.c main.c)
target_compile_definitions(firmware PRIVATE MODEL="${MODEL}" INPUT="${INPUT}" ARENA_BYTES=${runtime_ARENA_BYTES})
set_source_files_properties(main.c PROPERTIES OBJECT_DEPENDS "${MODEL};${INPUT}")
target_link_libraries(firmware PRIVATE runtime m)
# Nothing defines _sbrk, so any use of a heap would fail to link. No C++ library is linked either.
target_link_options(firmware PRIVATE -nostartfiles --specs=nano.specs -T${CMAKE_CURRENT_SOURCE_DIR}/board.ld)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set_target_properties(firmware PROPERTIES LINKER_LANGUAGE C)
