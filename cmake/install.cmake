include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# A wheel has the libraries, the headers and the CMake package in the Python package's folder.
set(programs ${CMAKE_INSTALL_BINDIR})
if(SKBUILD)
  set(programs ${SKBUILD_SCRIPTS_DIR})
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rushlight)
install(DIRECTORY include/rushlight TYPE INCLUDE)
install(TARGETS rushlight_runner DESTINATION ${programs})
set_target_properties(rushlight_c PROPERTIES EXPORT_NAME c)
install(TARGETS rushlight_c EXPORT c INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

# Users link rushlight::runtime or rushlight::compiler, and the layers follow.
function(install_layers part)
  foreach(layer IN LISTS ARGN)
    set_target_properties(rushlight_${layer} PROPERTIES EXPORT_NAME layer_${layer})
    install(TARGETS rushlight_${layer} EXPORT ${part} ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/rushlight
            INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endforeach()
  install(EXPORT ${part} NAMESPACE rushlight:: DESTINATION ${package_folder})
endfunction()

install_layers(c)
install_layers(runtime base format steps kernels runtime ethos_u_runtime os arrays host process tosa_runtime)
set_target_properties(rushlight_host PROPERTIES EXPORT_NAME runtime)
set_target_properties(rushlight_tosa_runtime PROPERTIES EXPORT_NAME tosa_runtime)
set_target_properties(rushlight_ethos_u_runtime PROPERTIES EXPORT_NAME ethos_u_runtime)
if(TARGET rushlight_vulkan_runtime)
  install_layers(vulkan vulkan_runtime vgf_runtime)
  set_target_properties(rushlight_vulkan_runtime PROPERTIES EXPORT_NAME vulkan_runtime)
  set_target_properties(rushlight_vgf_runtime PROPERTIES EXPORT_NAME vgf_runtime)
endif()
if(TARGET rushlight_qnn_runtime)
  install_layers(qnn qnn_runtime)
  set_target_properties(rushlight_qnn_runtime PROPERTIES EXPORT_NAME qnn_runtime)
endif()
if(TARGET rushlight_text)
  install_layers(text text)
  set_target_properties(rushlight_text PROPERTIES EXPORT_NAME text)
endif()
if(RUSHLIGHT_COMPILER)
  install(TARGETS rushlight_command rushlight-qnn DESTINATION ${programs})
  install_layers(compiler archives ir import compiler cpu tosa ethos_u vulkan vgf qnn executorch_writer driver)
  set_target_properties(rushlight_driver PROPERTIES EXPORT_NAME compiler)
  # For rushlight/experimental.h.
  set(internal ${CMAKE_INSTALL_INCLUDEDIR}/rushlight/internal)
  install(DIRECTORY src/ ${PROJECT_BINARY_DIR}/src/format DESTINATION ${internal} FILES_MATCHING PATTERN *.h
          PATTERN cli EXCLUDE PATTERN debug EXCLUDE)
  target_include_directories(rushlight_driver INTERFACE $<INSTALL_INTERFACE:${internal}>)
endif()

configure_file(cmake/rushlight-config.cmake.in rushlight-config.cmake @ONLY)
write_basic_package_version_file(rushlight-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/rushlight-config.cmake ${PROJECT_BINARY_DIR}/rushlight-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH prefix_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/rushlight.pc.in rushlight.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rushlight.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
