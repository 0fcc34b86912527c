# The presets for testing include this after `project`. Parsing headers takes about half of the time that a source
# takes, so layers that are compiled alike share a precompiled header. That hides a missing include, so tidy.py
# compiles each changed file without it.
function(rushlight_precompile name options)
  if(TARGET ${name})
    return()
  endif()
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE rushlight_format)
  # Its macros must be those of its users.
  target_include_directories(${name} SYSTEM PRIVATE $<TARGET_PROPERTY:rushlight_os,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
  target_compile_definitions(${name} PRIVATE $<TARGET_PROPERTY:rushlight_os,INTERFACE_COMPILE_DEFINITIONS>)
  target_compile_options(${name} PRIVATE $<$<BOOL:${RUSHLIGHT_FUZZER}>:-fsanitize=fuzzer-no-link> ${options})
  target_precompile_headers(
    ${name} PRIVATE <algorithm> <chrono> <cmath> <filesystem> <functional> <list> <map> <memory> <mutex> <numeric>
    <optional> <set> <span> <string> <unordered_map> <unordered_set> <vector> <flatbuffers/flatbuffers.h> <fmt/core.h>
    <format/plan_generated.h> ${ARGN})
endfunction()

function(rushlight_precompile_headers)
  # Our own headers would otherwise count as the system's, and get no warnings.
  set(CMAKE_PCH_PROLOGUE "" PARENT_SCOPE)
  get_directory_property(targets DIRECTORY src BUILDSYSTEM_TARGETS)
  set(with_graphs rushlight_ir)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(options ${target} COMPILE_OPTIONS)
    get_target_property(used ${target} LINK_LIBRARIES)
    list(JOIN with_graphs | any)
    # The core has other options.
    if(NOT type STREQUAL STATIC_LIBRARY OR options MATCHES "-fno-exceptions|^-w|;-w$")
      continue()
    elseif("${target};${used};" MATCHES "(${any});")
      list(APPEND with_graphs ${target})
      set(name precompiled_graphs)
      # Optimizing the compiler's own code takes far longer than the sanitized tests spend in it.
      set(level $<$<CONFIG:Sanitize>:-O0>)
      target_compile_options(${target} PRIVATE ${level})
      rushlight_precompile(${name} ${level} ${PROJECT_SOURCE_DIR}/src/ir/ops.h ${PROJECT_SOURCE_DIR}/src/ir/rewrite.h)
    elseif(options MATCHES "-Os")
      set(name precompiled_small)
      rushlight_precompile(${name} $<$<CONFIG:Release>:-Os>)
    else()
      set(name precompiled)
      rushlight_precompile(${name} "")
    endif()
    target_precompile_headers(${target} REUSE_FROM ${name})
  endforeach()
  target_precompile_headers(rushlight_kernels PRIVATE <cmath> ${PROJECT_SOURCE_DIR}/src/kernels/kernel.h)
endfunction()

cmake_language(DEFER CALL rushlight_precompile_headers)
