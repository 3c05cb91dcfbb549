# A project of its own, which makes PyTorch operators of tile's attention and norm. train.py uses them.
cmake_minimum_required(VERSION 3.22)
project(tile_torch_example CXX)
find_package(tile 0.1 REQUIRED)

set(LAYER_TARGETS "c -march=native" CACHE STRING "What the kernels are built for. For an H100, add `cuda -arch=sm_90`")
tile_add_torch_operators(
  layers SOURCES layers.cpp TARGETS ${LAYER_TARGETS}
  CONSTS heads=2 dim=64 rms_norm.N=128
  GRADIENTS attention=attention_backward rms_norm=rms_norm_backward
  OVERWRITES attention attention_backward)
