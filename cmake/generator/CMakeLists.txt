# The generator of an export that is cross-compiled, built for the machine that builds.
cmake_minimum_required(VERSION 3.22)
project(tile_generator CXX)
include("${PROJECT_BINARY_DIR}/request.cmake")

# This folder is in an installed package, or else in tile's sources.
if(EXISTS "${PROJECT_SOURCE_DIR}/../tile-targets.cmake")
  find_package(tile REQUIRED PATHS "${PROJECT_SOURCE_DIR}/.." NO_DEFAULT_PATH)
else()
  add_subdirectory("${PROJECT_SOURCE_DIR}/../.." tile)
endif()

add_executable(generator ${sources})
target_compile_options(generator PRIVATE ${options})
target_link_libraries(generator PRIVATE tile::main)
# With an expression, a generator of several configurations adds no folder.
set_target_properties(generator PROPERTIES RUNTIME_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}>")
