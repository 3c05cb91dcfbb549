# What find_package(tile) reads. With `COMPONENTS export`, a cross-compilation gets only tile_add_kernels, since the
# libraries and what they depend on are for the machine that builds.
include("${CMAKE_CURRENT_LIST_DIR}/tile_add_kernels.cmake")
if(CMAKE_CROSSCOMPILING AND tile_FIND_COMPONENTS STREQUAL "export")
  return()
endif()
include(CMakeFindDependencyMacro)
find_dependency(Boost 1.74 CONFIG)
find_dependency(fmt)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/tile-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/tile_add_torch_operators.cmake")
