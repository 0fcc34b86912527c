include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)
set_property(GLOBAL PROPERTY rushlight_kernel_flags ${rushlight_kernel_flags})

# rushlight_add_runtime(NAME MODELS model.pte ...)
#
# Adds a static library with `rushlight_load_static` and only the kernels that the models use. It needs no
# operating system and no heap. NAME_ARENA_BYTES is set to an arena that is enough for any one of the models,
# unless a size of theirs varies. RUSHLIGHT_COMMAND names the `rushlight` that reads them.
function(rushlight_add_runtime name)
  cmake_parse_arguments(PARSE_ARGV 1 runtime "" "" MODELS)
  if(NOT runtime_MODELS)
    message(FATAL_ERROR "rushlight_add_runtime(${name}) needs MODELS")
  endif()
  find_program(RUSHLIGHT_COMMAND rushlight NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  set(parts "")
  set(arena_bytes 0)
  foreach(model IN LISTS runtime_MODELS)
    cmake_path(ABSOLUTE_PATH model)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${model})
    execute_process(COMMAND ${RUSHLIGHT_COMMAND} inspect --json ${model} OUTPUT_VARIABLE facts
                    COMMAND_ERROR_IS_FATAL ANY)
    string(JSON used GET "${facts}" uses)
    string(REGEX MATCHALL "[a-z0-9_-]+" used "${used}")
    list(APPEND parts ${used})
    string(JSON bytes GET "${facts}" static_arena_bytes)
    if(bytes STREQUAL "" OR bytes GREATER arena_bytes)
      set(arena_bytes "${bytes}")
    endif()
  endforeach()
  set(${name}_ARENA_BYTES "${arena_bytes}" PARENT_SCOPE)
  list(REMOVE_DUPLICATES parts)
  list(JOIN parts " " parts)

  set(root ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/..)
  set(patterns base format steps kernels runtime backends/ethos_u/run)
  list(TRANSFORM patterns REPLACE ".+" "${root}/src/\\0/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} STATIC ${sources})
  rushlight_add_schemas(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}_schemas)
  target_compile_features(${name} PRIVATE cxx_std_20)
  target_include_directories(${name} PUBLIC ${root}/include PRIVATE ${root}/src)
  target_compile_definitions(${name} PRIVATE NDEBUG "RUSHLIGHT_SELECTED=\" ${parts} \""
                             RUSHLIGHT_SIMD_HEADER="kernels/simd/portable.h" RUSHLIGHT_CPU_FEATURES=kBaseline
                             RUSHLIGHT_MICROKERNEL_TABLE=kMicrokernels_portable)
  get_property(flags GLOBAL PROPERTY rushlight_kernel_flags)
  target_compile_options(${name} PRIVATE ${flags} -fno-exceptions -fno-rtti -ffunction-sections -fdata-sections
                                         -Wno-psabi)
  # cortex_m.h gives the reason. Of two -mcpu options, the last counts.
  get_directory_property(options COMPILE_OPTIONS)
  string(REGEX MATCH "-mcpu=cortex-m(52|55|85)[+.a-z]*" core "${CMAKE_CXX_FLAGS} ${options}")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND core AND NOT "${core}+" MATCHES "\\+no(mve|dsp)\\+")
    target_compile_options(${name} PRIVATE ${core}+nomve)
    target_compile_definitions(${name} PRIVATE RUSHLIGHT_HELIUM)
    set_source_files_properties(${root}/src/kernels/simd/helium.cpp PROPERTIES COMPILE_OPTIONS "${core};-fno-lto")
  endif()
  target_link_options(${name} INTERFACE LINKER:--gc-sections)
endfunction()
