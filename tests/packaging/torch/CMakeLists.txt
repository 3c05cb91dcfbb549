# A user's project with PyTorch operators. tools/try-packages builds it outside the checkout, beside the example.
cmake_minimum_required(VERSION 3.22)
project(torch_user CXX)
find_package(tile 0.1 REQUIRED)
add_compile_options(-Wall -Wextra -Werror)

add_subdirectory("${EXAMPLE}" example)
tile_add_torch_operators(
  trial SOURCES kernels.cpp TARGETS ${LAYER_TARGETS}
  CONSTS N=8,64 pooled.width=2,3 pooled.squared=false,true
  GRADIENTS pooled=pooled_backward total=total_backward product=product_backward)

add_executable(from_cpp from_cpp.cpp)
target_link_libraries(from_cpp PRIVATE trial tile::compiled)
