# What the libraries and `rushlight_add_runtime` share.

# Contraction is off so that every fused multiply-add is one that the source asks for.
set(rushlight_kernel_flags -ffp-contract=off -fno-math-errno)

# Gives a target one folder of this machine's headers, without the rest, which are not for another CPU.
function(rushlight_borrow_headers target header)
  string(REGEX MATCH "^[^/]+" name ${header})
  string(TOUPPER ${name}_INCLUDE variable)
  find_path(${variable} ${header} PATHS /usr/include /usr/local/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/borrowed)
  file(CREATE_LINK ${${variable}}/${name} ${CMAKE_CURRENT_BINARY_DIR}/borrowed/${name} SYMBOLIC)
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/borrowed>)
endfunction()

function(rushlight_add_schemas target folder)
  rushlight_borrow_headers(${target} flatbuffers/flatbuffers.h)
  # The schema compiler must match the headers, and some Python packages put another on the path.
  find_program(FLATC flatc HINTS ${FLATBUFFERS_INCLUDE}/../bin NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  foreach(schema plan pte shaders text xnnpack)
    set(source ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../src/format/${schema}.fbs)
    add_custom_command(
      OUTPUT ${folder}/format/${schema}_generated.h
      COMMAND ${FLATC} --cpp --scoped-enums --gen-mutable --no-warnings -o ${folder}/format ${source}
      DEPENDS ${source})
    target_sources(${target} PRIVATE ${folder}/format/${schema}_generated.h)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${folder}>)
endfunction()
