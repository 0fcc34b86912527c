find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(simdjson REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(minizip REQUIRED IMPORTED_TARGET minizip)
# The schema compiler must match the headers, and some Python packages put another on the path.
find_path(FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h REQUIRED)
find_program(FLATC flatc HINTS ${FLATBUFFERS_INCLUDE}/../bin REQUIRED)

# One library for each folder. A layer may include only the layers that it USES, and those that they use.
# A CORE layer has no exceptions or RTTI, so that it can run on a microcontroller.
function(layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer CORE "FOLDER" "USES;LINKS")
  if(NOT layer_FOLDER)
    set(layer_FOLDER ${name})
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer_FOLDER}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/tuned/[^/]*$")
  list(TRANSFORM layer_USES PREPEND rushlight_)
  add_library(rushlight_${name} STATIC ${sources})
  target_link_libraries(rushlight_${name} PUBLIC ${layer_USES} ${layer_LINKS})
  if(layer_CORE)
    target_compile_options(rushlight_${name} PRIVATE -fno-exceptions -fno-rtti)
  endif()
endfunction()

layer(base CORE)
layer(format CORE USES base)
layer(kernels CORE USES base)
layer(runtime CORE USES format kernels)
layer(host USES runtime LINKS fmt::fmt Threads::Threads)
layer(ir USES base LINKS fmt::fmt)
layer(import USES ir format LINKS simdjson::simdjson PkgConfig::minizip)
layer(compiler USES ir host LINKS simdjson::simdjson)
layer(tosa FOLDER backends/tosa/compile USES compiler)
layer(tosa_runtime FOLDER backends/tosa/run USES host)
layer(ethos_u FOLDER backends/ethos_u/compile USES tosa import)
layer(ethos_u_runtime CORE FOLDER backends/ethos_u/run USES base)
layer(executorch_writer FOLDER executorch/write USES compiler import)
layer(driver USES import compiler executorch_writer tosa tosa_runtime ethos_u ethos_u_runtime)
layer(cli USES driver LINKS CLI11::CLI11)

add_library(rushlight::runtime ALIAS rushlight_host)
add_library(rushlight::compiler ALIAS rushlight_driver)
add_library(rushlight::tosa_runtime ALIAS rushlight_tosa_runtime)
add_library(rushlight::ethos_u_runtime ALIAS rushlight_ethos_u_runtime)
target_include_directories(rushlight_base PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_compile_definitions(rushlight_base PUBLIC RUSHLIGHT_VERSION="${PROJECT_VERSION}")

foreach(schema plan pte xnnpack)
  set(header ${CMAKE_CURRENT_BINARY_DIR}/format/${schema}_generated.h)
  add_custom_command(
    OUTPUT ${header}
    COMMAND ${FLATC} --cpp --scoped-enums --gen-mutable --no-warnings -o format ${CMAKE_CURRENT_SOURCE_DIR}/format/${schema}.fbs
    DEPENDS format/${schema}.fbs)
  target_sources(rushlight_format PRIVATE ${header})
endforeach()
target_include_directories(rushlight_format SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR} ${FLATBUFFERS_INCLUDE})

# Contraction is off so that every fused multiply-add is one that the source asks for.
set(kernel_flags -ffp-contract=off -fno-math-errno $<$<CONFIG:Release>:-O3>)
target_compile_options(rushlight_kernels PRIVATE ${kernel_flags})

function(tuned_kernels isa wrapper)
  add_library(rushlight_${isa} OBJECT kernels/tuned/table.cpp)
  target_link_libraries(rushlight_${isa} PRIVATE rushlight_base)
  target_compile_definitions(rushlight_${isa} PRIVATE RUSHLIGHT_SIMD_HEADER="kernels/simd/${wrapper}.h"
                                                      RUSHLIGHT_TUNED_TABLE=kTuned_${isa})
  target_compile_options(rushlight_${isa} PRIVATE -fno-exceptions -fno-rtti ${kernel_flags} ${ARGN})
  target_sources(rushlight_kernels PRIVATE $<TARGET_OBJECTS:rushlight_${isa}>)
endfunction()

tuned_kernels(portable portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  tuned_kernels(avx2 avx2 -mavx2 -mfma)
  tuned_kernels(avx512 avx512 -mavx512f -mavx512bw -mfma)
  tuned_kernels(avx512vnni avx512 -mavx512f -mavx512bw -mavx512vnni -mfma)
endif()

# Its `main` is in the layer.
add_executable(rushlight_command)
target_sources(rushlight_command PRIVATE $<TARGET_OBJECTS:rushlight_cli>)
target_link_libraries(rushlight_command PRIVATE rushlight_driver)
set_target_properties(rushlight_command PROPERTIES OUTPUT_NAME rushlight)
install(TARGETS rushlight_command DESTINATION $<IF:$<BOOL:${SKBUILD}>,${SKBUILD_SCRIPTS_DIR},bin>)

# For ExecuTorch apps. Whoever links it gets its object file, which registers the back end.
if(TARGET executorch::runtime)
  layer(executorch_backend FOLDER executorch/delegate USES host LINKS executorch::runtime)
  add_library(rushlight_executorch INTERFACE)
  target_sources(rushlight_executorch INTERFACE $<TARGET_OBJECTS:rushlight_executorch_backend>)
  target_link_libraries(rushlight_executorch INTERFACE rushlight_executorch_backend)
  add_library(rushlight::executorch ALIAS rushlight_executorch)
endif()
