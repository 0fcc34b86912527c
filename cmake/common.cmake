# What the libraries and `rushlight_add_runtime` share.

include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)

# Contraction is off so that every fused multiply-add is one that the source asks for.
set(rushlight_kernel_flags -ffp-contract=off -fno-math-errno)

# Gives a target one folder of this machine's headers, without the rest, which are not for another CPU.
function(rushlight_borrow_headers target header)
  string(REGEX MATCH "^[^/]+" name ${header})
  string(TOUPPER ${name}_INCLUDE variable)
  find_path(${variable} ${header} PATHS /usr/include /usr/local/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/borrowed)
  # On Windows a link needs special rights.
  if(CMAKE_HOST_WIN32)
    file(COPY ${${variable}}/${name} DESTINATION ${CMAKE_CURRENT_BINARY_DIR}/borrowed)
  else()
    file(CREATE_LINK ${${variable}}/${name} ${CMAKE_CURRENT_BINARY_DIR}/borrowed/${name} SYMBOLIC)
  endif()
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/borrowed>)
endfunction()

function(rushlight_add_schemas target folder)
  rushlight_find_flatbuffers(${target})
  foreach(schema plan pte shaders text xnnpack)
    set(source ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../src/format/${schema}.fbs)
    add_custom_command(
      OUTPUT ${folder}/format/${schema}_generated.h
      COMMAND ${flatc} --cpp --scoped-enums --gen-mutable --no-warnings -o ${folder}/format ${source}
      DEPENDS ${source})
    target_sources(${target} PRIVATE ${folder}/format/${schema}_generated.h)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${folder}>)
endfunction()

# Lets the C interface in a shared library run programs for a GPU, if this build has that delegate.
function(rushlight_link_gpu target)
  if(TARGET rushlight_vulkan_link)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:rushlight_vulkan_link>)
    target_link_libraries(${target} PRIVATE rushlight_vulkan_link)
  endif()
endfunction()

function(rushlight_link_shared target)
  if(WIN32)
    # The names that MSVC and the JVM look for.
    set_target_properties(${target} PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
  elseif(APPLE)
    set_target_properties(${target} PROPERTIES INSTALL_NAME_DIR @rpath BUILD_WITH_INSTALL_NAME_DIR ON)
    target_link_options(${target} PRIVATE LINKER:-dead_strip)
  else()
    # It stays loaded, since it may hold the handler of SIGBUS. Newer phones have pages of 16 KB.
    target_link_options(${target} PRIVATE LINKER:--gc-sections LINKER:-z,nodelete
                                          $<$<PLATFORM_ID:Android>:LINKER:-z,max-page-size=16384>)
  endif()
endfunction()
