# The libraries that the runtime needs. One that is not installed is fetched, and built here.
# FETCHCONTENT_SOURCE_DIR_NAME gives a folder with its source instead, whether it is installed or not.

cmake_policy(VERSION 3.25)
include(FetchContent)

# Sets NAME_SOURCE_DIR. Their own CMake files are not used, since they would add their options and tests to the app's.
function(rushlight_fetch name)
  set(fmt fmtlib/fmt/archive/refs/tags/9.1.0.tar.gz 5dea48d1fcddc3ec571ce2058e13910a0d4a6bab4cc09a809d8b1dd1c88ae6f2)
  set(flatbuffers google/flatbuffers/archive/refs/tags/v2.0.8.tar.gz
                  f97965a727d26386afaefff950badef2db3ab6af9afe23ed6d94bfb65f95f37e)
  set(oniguruma kkos/oniguruma/releases/download/v6.9.8/onig-6.9.8.tar.gz
                28cd62c1464623c7910565fb1ccaaa0104b2fe8b12bcd646e81f73b47535213e)
  set(simdjson simdjson/simdjson/archive/refs/tags/v3.0.1.tar.gz
               156b1bc5eb0561b2bd166b46d191fd3d95a3e709cc63761477d3b7aec2b6e9ed)
  set(utf8proc JuliaStrings/utf8proc/archive/refs/tags/v2.8.0.tar.gz
               a0a60a79fe6f6d54e7d411facbfcc867a6e198608f2cd992490e46f04b1bcecc)
  set(zlib madler/zlib/archive/refs/tags/v1.3.1.tar.gz 17e88863f3600672ab49182f217281b6fc4d3c762bde361935e436a95214d05c)
  list(GET ${name} 0 address)
  list(GET ${name} 1 hash)
  FetchContent_Declare(${name} URL https://github.com/${address} URL_HASH SHA256=${hash} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# Adds the static library rushlight_NAME. Paths are within its source.
function(rushlight_build name headers)
  rushlight_fetch(${name})
  list(TRANSFORM ARGN PREPEND ${${name}_SOURCE_DIR}/ OUTPUT_VARIABLE sources)
  add_library(rushlight_${name} STATIC ${sources})
  target_include_directories(rushlight_${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${${name}_SOURCE_DIR}/${headers}>)
  target_compile_options(rushlight_${name} PRIVATE -w)
  set_target_properties(rushlight_${name} PROPERTIES C_VISIBILITY_PRESET hidden COMPILE_WARNING_AS_ERROR OFF)
  set_property(GLOBAL APPEND PROPERTY rushlight_fetched ${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# Each of these sets `found` to the targets to link.

function(rushlight_find_fmt)
  if(NOT FETCHCONTENT_SOURCE_DIR_FMT AND RUSHLIGHT_COMPILER)
    find_package(fmt QUIET)
  elseif(NOT FETCHCONTENT_SOURCE_DIR_FMT)
    find_path(FMT_INCLUDE fmt/core.h PATHS /usr/include /usr/local/include NO_CMAKE_FIND_ROOT_PATH)
  endif()
  set(found "")
  if(fmt_FOUND)
    set(found fmt::fmt)
  elseif(FMT_INCLUDE)
    # A device then needs no library of anyone's.
    rushlight_borrow_headers(rushlight_os fmt/core.h)
    target_compile_definitions(rushlight_os PUBLIC FMT_HEADER_ONLY)
  else()
    rushlight_build(fmt include src/format.cc)
    # Clang 20 and later refuse fmt's own checked formats.
    target_compile_definitions(rushlight_fmt PRIVATE FMT_CONSTEVAL=)
    set(found rushlight_fmt)
  endif()
  return(PROPAGATE found)
endfunction()

function(rushlight_find_unicode)
  # pkg-config knows another CPU's libraries only if it has been told where they are.
  if(NOT FETCHCONTENT_SOURCE_DIR_ONIGURUMA AND (NOT CMAKE_CROSSCOMPILING OR DEFINED ENV{PKG_CONFIG_LIBDIR}))
    find_package(PkgConfig QUIET)
  endif()
  if(PkgConfig_FOUND)
    pkg_check_modules(unicode QUIET IMPORTED_TARGET oniguruma libutf8proc)
  endif()
  set(found PkgConfig::unicode)
  if(NOT TARGET PkgConfig::unicode)
    rushlight_build(utf8proc . utf8proc.c)
    target_compile_definitions(rushlight_utf8proc PUBLIC UTF8PROC_STATIC)
    set(parts ascii regcomp regenc regerror regexec regparse regsyntax regtrav onig_init st unicode unicode_fold1_key
              unicode_fold2_key unicode_fold3_key unicode_unfold_key utf8)
    list(TRANSFORM parts REPLACE ".+" "src/\\0.c")
    rushlight_build(oniguruma src ${parts})
    file(CONFIGURE OUTPUT oniguruma/config.h CONTENT "
      #define HAVE_STDINT_H 1
      #define SIZEOF_INT __SIZEOF_INT__
      #define SIZEOF_LONG __SIZEOF_LONG__
      #define SIZEOF_LONG_LONG __SIZEOF_LONG_LONG__
      #define SIZEOF_VOIDP __SIZEOF_POINTER__
      #define alloca __builtin_alloca\n")
    target_include_directories(rushlight_oniguruma PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/oniguruma)
    target_compile_definitions(rushlight_oniguruma PUBLIC ONIG_STATIC)
    set_target_properties(rushlight_oniguruma PROPERTIES C_STANDARD 11)
    set(found rushlight_oniguruma rushlight_utf8proc)
  endif()
  return(PROPAGATE found)
endfunction()

# These are too large to build here. Without them, tasks take samples and pixels but no files.
function(rushlight_find_codecs)
  set(found "")
  if(RUSHLIGHT_CODECS AND (NOT CMAKE_CROSSCOMPILING OR DEFINED ENV{PKG_CONFIG_LIBDIR}))
    find_package(PkgConfig QUIET)
  endif()
  if(PkgConfig_FOUND)
    pkg_check_modules(codecs QUIET IMPORTED_TARGET libmpg123 libturbojpeg sndfile soxr spng)
  endif()
  if(TARGET PkgConfig::codecs)
    set(found PkgConfig::codecs)
  endif()
  return(PROPAGATE found)
endfunction()

function(rushlight_find_simdjson)
  if(NOT FETCHCONTENT_SOURCE_DIR_SIMDJSON)
    find_package(simdjson QUIET)
  endif()
  set(found simdjson::simdjson)
  if(NOT simdjson_FOUND)
    rushlight_build(simdjson include src/simdjson.cpp)
    target_include_directories(rushlight_simdjson PRIVATE ${simdjson_SOURCE_DIR}/src)
    # Our JSON is short, so the plain parser is enough.
    set(others ARM64 HASWELL ICELAKE WESTMERE)
    list(TRANSFORM others REPLACE ".+" "SIMDJSON_IMPLEMENTATION_\\0=0")
    target_compile_definitions(rushlight_simdjson PUBLIC ${others})
    set(found rushlight_simdjson)
  endif()
  return(PROPAGATE found)
endfunction()

function(rushlight_find_zlib)
  if(NOT FETCHCONTENT_SOURCE_DIR_ZLIB)
    find_package(ZLIB QUIET)
  endif()
  set(found ZLIB::ZLIB)
  if(NOT ZLIB_FOUND)
    rushlight_build(zlib . adler32.c crc32.c deflate.c inffast.c inflate.c inftrees.c trees.c zutil.c)
    # Or it takes macOS for the Mac OS of the 1990s, and hides that function.
    target_compile_definitions(rushlight_zlib PRIVATE fdopen=fdopen)
    set(found rushlight_zlib)
  endif()
  return(PROPAGATE found)
endfunction()

# Gives a target FlatBuffers' headers, and sets `flatc` to the schema compiler that matches them.
function(rushlight_find_flatbuffers target)
  if(NOT FETCHCONTENT_SOURCE_DIR_FLATBUFFERS)
    find_path(FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h PATHS /usr/include /usr/local/include NO_CMAKE_FIND_ROOT_PATH)
    # Some Python packages put another on the path.
    find_program(FLATC flatc HINTS ${FLATBUFFERS_INCLUDE}/../bin NO_CMAKE_FIND_ROOT_PATH)
  endif()
  if(FLATBUFFERS_INCLUDE AND FLATC)
    rushlight_borrow_headers(${target} flatbuffers/flatbuffers.h)
    set(flatc ${FLATC})
    return(PROPAGATE flatc)
  endif()
  rushlight_fetch(flatbuffers)
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${flatbuffers_SOURCE_DIR}/include>)
  # It runs on this machine, so it is a project of its own, without the app's toolchain.
  set(folder ${CMAKE_BINARY_DIR}/rushlight_flatc)
  set(flatc ${folder}/flatc$<$<BOOL:${CMAKE_HOST_WIN32}>:.exe>)
  if(NOT TARGET rushlight_flatc)
    include(ExternalProject)
    set(options -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG= -Wno-dev
                -DCMAKE_RUNTIME_OUTPUT_DIRECTORY_DEBUG=${folder} -DFLATBUFFERS_BUILD_TESTS=OFF -DFLATBUFFERS_CXX_FLAGS=-w
                -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM})
    if(NOT CMAKE_CROSSCOMPILING)
      list(APPEND options -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
    endif()
    ExternalProject_Add(
      rushlight_flatc SOURCE_DIR ${flatbuffers_SOURCE_DIR} BINARY_DIR ${folder} CMAKE_ARGS ${options}
      BUILD_COMMAND ${CMAKE_COMMAND} --build . --config Debug --target flatc BUILD_BYPRODUCTS ${flatc} INSTALL_COMMAND "")
  endif()
  add_dependencies(${target} rushlight_flatc)
  return(PROPAGATE flatc)
endfunction()
