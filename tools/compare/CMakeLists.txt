# The programs of tools/compare-sources. TILE_TREE is a copy of the commit to build them with.
cmake_minimum_required(VERSION 3.22)
project(tile_compare LANGUAGES CXX)

set(TILE_UNITY_BUILD ON CACHE BOOL "")
# Only the library runs for long enough to be worth optimising.
set(TILE_LIBRARY_FLAGS -O1 CACHE STRING "")
add_subdirectory("${TILE_TREE}" tile EXCLUDE_FROM_ALL)
# Reports and assertions name the examples' files.
add_compile_options("-ffile-prefix-map=${TILE_TREE}/=")
# The linker keeps the first copy of an inline function, and that should be the library's.
add_link_options("LINKER:--whole-archive,$<TARGET_FILE:tile_compiled>,--no-whole-archive")
link_libraries(tile::compiled)

file(GLOB_RECURSE examples "${TILE_TREE}/examples/*.cpp")
# One needs MPI, and the other makes its kernels from a checkpoint.
list(FILTER examples EXCLUDE REGEX "/examples/(parallel|llama)/[^/]*$")
add_executable(print print.cpp)
tile_add_sources(print 1 ${examples})

# This one uses internals, so each commit brings its own.
if(EXISTS "${TILE_TREE}/tools/compare/generate.cpp")
  file(GLOB generator "${TILE_TREE}/tests/ways.cpp" "${TILE_TREE}/tests/fuzz/*.cpp")
  list(FILTER generator EXCLUDE REGEX "(_test|/main)\\.cpp$")
  add_executable(generate "${TILE_TREE}/tools/compare/generate.cpp")
  tile_add_sources(generate 1 ${generator})
endif()
