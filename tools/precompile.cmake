# The presets for testing include this after `project`. Parsing the standard headers takes about a third of the time
# that a source of the compiler takes, so the layers share one precompiled header of them. The sweep's build
# with Clang 14 has none, and so finds a missing include.
function(rushlight_precompile_headers)
  file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
  add_library(precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
  # Its macros must be those of its users.
  target_include_directories(precompiled SYSTEM PRIVATE $<TARGET_PROPERTY:rushlight_os,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(precompiled PRIVATE $<TARGET_PROPERTY:rushlight_os,INTERFACE_COMPILE_DEFINITIONS>)
  target_compile_options(precompiled PRIVATE $<$<BOOL:${RUSHLIGHT_FUZZER}>:-fsanitize=fuzzer-no-link>)
  target_precompile_headers(
    precompiled PRIVATE <algorithm> <chrono> <cmath> <filesystem> <functional> <list> <map> <memory> <mutex> <numeric>
    <optional> <set> <span> <string> <unordered_map> <unordered_set> <vector> <flatbuffers/flatbuffers.h> <fmt/core.h>)

  get_directory_property(targets DIRECTORY src BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(options ${target} COMPILE_OPTIONS)
    # The core has other options, and few standard headers.
    if(type STREQUAL STATIC_LIBRARY AND NOT options MATCHES "-fno-exceptions|^-w|;-w$")
      target_precompile_headers(${target} REUSE_FROM precompiled)
    endif()
  endforeach()
endfunction()

cmake_language(DEFER CALL rushlight_precompile_headers)
