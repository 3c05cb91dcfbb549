# Each file of kernels becomes a program that prints their source, and objects that tests and benchmarks link.
add_library(tile_examples INTERFACE)
foreach(example IN ITEMS add attention matmul matmul_float scale softmax)
  add_library(${example}_kernels OBJECT ${example}.cpp)
  target_link_libraries(${example}_kernels PUBLIC tile::compiled)
  set_target_properties(${example}_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_sources(tile_examples INTERFACE $<TARGET_OBJECTS:${example}_kernels>)
  add_executable(${example})
  target_link_libraries(${example} PRIVATE ${example}_kernels tile::main)
endforeach()

# A folder of kernels becomes one program that prints any of them: NAME --kernel KERNEL --output_file -
function(tile_add_examples name)
  list(TRANSFORM ARGN PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
  add_library(${name}_kernels OBJECT)
  tile_add_sources(${name}_kernels 1 ${ARGN})
  target_link_libraries(${name}_kernels PUBLIC tile::compiled)
  # A kernel's body runs once, so optimising it would only slow the build.
  target_compile_options(${name}_kernels PRIVATE -O0)
  set_target_properties(${name}_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_sources(tile_examples INTERFACE $<TARGET_OBJECTS:${name}_kernels>)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_kernels tile::main)
endfunction()

add_subdirectory(basics)
add_subdirectory(gemm)
add_subdirectory(inference)
add_subdirectory(numbers)
add_subdirectory(parallel)

add_executable(run_matmul run_matmul.cpp)
target_link_libraries(run_matmul PRIVATE matmul_kernels)
add_subdirectory(cpu)
