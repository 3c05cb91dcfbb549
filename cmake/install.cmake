# Everything is found relative to the prefix, so the prefix can be moved.
include(CMakePackageConfigHelpers)

set_target_properties(tile_compiled PROPERTIES EXPORT_NAME compiled)
set_target_properties(tile_main PROPERTIES EXPORT_NAME main)
install(TARGETS tile tile_compiled tile_main tile-compile EXPORT tile)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/tile" TYPE INCLUDE)

set(tile_package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/tile")
install(EXPORT tile NAMESPACE tile:: FILE tile-targets.cmake DESTINATION "${tile_package_folder}")
write_basic_package_version_file("${PROJECT_BINARY_DIR}/tile-config-version.cmake" COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_SOURCE_DIR}/cmake/tile-config.cmake" "${PROJECT_BINARY_DIR}/tile-config-version.cmake"
              "${PROJECT_SOURCE_DIR}/cmake/tile_add_kernels.cmake" "${PROJECT_SOURCE_DIR}/cmake/tile_add_torch_operators.cmake"
        DESTINATION "${tile_package_folder}")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/cmake/generator" "${PROJECT_SOURCE_DIR}/integrations/torch"
        DESTINATION "${tile_package_folder}")
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" TYPE DOC)

file(RELATIVE_PATH tile_prefix_from_pkgconfig "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
file(RELATIVE_PATH tile_headers_from_prefix "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
get_target_property(tile_extra_flags Boost::headers INTERFACE_INCLUDE_DIRECTORIES)
list(TRANSFORM tile_extra_flags PREPEND " -I")
list(JOIN tile_extra_flags "" tile_extra_flags)
if(TILE_NO_CUDA)
  string(APPEND tile_extra_flags " -DTILE_NO_CUDA")
endif()
foreach(module IN ITEMS tile tile-compiled tile-main)
  configure_file("${PROJECT_SOURCE_DIR}/cmake/${module}.pc.in" "${PROJECT_BINARY_DIR}/${module}.pc" @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${module}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  include("${PROJECT_SOURCE_DIR}/cmake/package.cmake")
endif()
