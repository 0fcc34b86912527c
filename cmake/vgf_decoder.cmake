# Builds Arm's VGF decoder into a library, if its Python package is installed or on CMAKE_PREFIX_PATH.
function(rushlight_add_vgf_decoder target)
  find_program(VGF_DUMP vgf_dump)
  if(VGF_DUMP AND NOT CMAKE_CROSSCOMPILING)
    cmake_path(GET VGF_DUMP PARENT_PATH scripts)
    file(GLOB packages ${scripts}/../lib/python3*/*-packages)
  endif()
  find_library(VGF_LIBRARY libvgf.a HINTS ${packages} PATH_SUFFIXES vgf_lib/binaries/lib)
  if(NOT VGF_LIBRARY)
    message(STATUS "Arm's VGF decoder was not found, so this build cannot run VGF files")
    return()
  endif()
  cmake_path(GET VGF_LIBRARY PARENT_PATH folder)
  # It holds another version of FlatBuffers than ours, so all but its C functions become private. Whoever links
  # our library then needs nothing of Arm's.
  # LLVM's tools, which come with Clang, lack these options.
  find_program(GNU_LINKER NAMES ${CMAKE_CXX_LIBRARY_ARCHITECTURE}-ld.bfd ld.bfd REQUIRED)
  find_program(GNU_OBJCOPY NAMES ${CMAKE_CXX_LIBRARY_ARCHITECTURE}-objcopy objcopy REQUIRED)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/vgf_decoder.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${GNU_LINKER} -r --force-group-allocation -u mlsdk_decoder_create_header_decoder ${VGF_LIBRARY} -o ${object}
    COMMAND ${GNU_OBJCOPY} --wildcard --keep-global-symbol=mlsdk_decoder_* ${object}
    DEPENDS ${VGF_LIBRARY} VERBATIM)
  target_sources(${target} PRIVATE ${object})
  target_include_directories(${target} SYSTEM PRIVATE ${folder}/../include)
  target_compile_definitions(${target} PRIVATE RUSHLIGHT_HAS_VGF_DECODER)
endfunction()
