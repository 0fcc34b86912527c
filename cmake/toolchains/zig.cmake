# Zig's Clang, from `pip install ziglang`, for ZIG_TARGET: x86_64-windows-gnu or aarch64-macos.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG_TARGET ZIG)
if(NOT ZIG)
  execute_process(COMMAND python -c "import ziglang; print(ziglang.__path__[0], end='/zig')" OUTPUT_VARIABLE found
                  COMMAND_ERROR_IS_FATAL ANY)
  set(ZIG ${found} CACHE FILEPATH "")
endif()

string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ZIG_TARGET})
if(ZIG_TARGET MATCHES windows)
  set(CMAKE_SYSTEM_NAME Windows)
else()
  set(CMAKE_SYSTEM_NAME Darwin)
  # CMake would ask this machine whether its macOS has @rpath.
  set(CMAKE_USER_MAKE_RULES_OVERRIDE ${CMAKE_BINARY_DIR}/zig/rules.cmake)
  file(CONFIGURE OUTPUT ${CMAKE_USER_MAKE_RULES_OVERRIDE} CONTENT "set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG -Wl,-rpath,)")
endif()

# CMake wants each tool to be one program. Zig has its own names for Arm's architectures.
set(script [[#!/bin/sh
for word; do
  shift
  case $word in -march=armv8*) word=$(echo "$word" | sed 's/arch=armv8-a/cpu=generic/; s/arch=armv8.2-a/cpu=generic+v8_2a/; s/fp16/fullfp16/') ;; esac
  set -- "$@" "$word"
done
exec '@ZIG@' @tool@ "$@"
]])
foreach(tool "cc -target ${ZIG_TARGET}" "c++ -target ${ZIG_TARGET}" ar ranlib rc)
  string(REGEX MATCH "^[^ ]+" name ${tool})
  file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/zig/${name} CONTENT "${script}" @ONLY)
  file(CHMOD ${CMAKE_BINARY_DIR}/zig/${name} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endforeach()
set(CMAKE_C_COMPILER ${CMAKE_BINARY_DIR}/zig/cc)
set(CMAKE_CXX_COMPILER ${CMAKE_BINARY_DIR}/zig/c++)
set(CMAKE_RC_COMPILER ${CMAKE_BINARY_DIR}/zig/rc)
set(CMAKE_AR ${CMAKE_BINARY_DIR}/zig/ar)
set(CMAKE_RANLIB ${CMAKE_BINARY_DIR}/zig/ranlib)
set(CMAKE_INSTALL_NAME_TOOL true)

# Unlike Clang, it would write debugging information. It builds its C++ library, for minutes, once for each level
# of optimization that it links with, so CMake's own trials get the usual one.
set(CMAKE_C_FLAGS_INIT "-g0 -O2")
set(CMAKE_CXX_FLAGS_INIT "-g0 -O2")
set(CMAKE_FIND_ROOT_PATH ${CMAKE_BINARY_DIR}/zig)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
