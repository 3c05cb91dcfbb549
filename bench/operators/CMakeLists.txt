# A project of its own, since it needs PyTorch. `bench/run operators` builds it.
cmake_minimum_required(VERSION 3.22)
project(tile_operator_bench CXX)
find_package(tile 0.1 REQUIRED)

set(targets "c -march=native")
if(EXISTS /dev/nvidiactl)
  list(APPEND targets "cuda -arch=sm_90" "cuda -arch=sm_75")
endif()
set(LAYER_TARGETS "${targets}" CACHE STRING "What the kernels are built for")
tile_add_torch_operators(timed SOURCES kernels.cpp TARGETS ${LAYER_TARGETS} GRADIENTS mul=mul_backward)
