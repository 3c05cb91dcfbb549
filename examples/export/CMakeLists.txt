# A project of its own, which ships a kernel in C programs and to PyTorch. None of them needs tile or NVRTC to run.
cmake_minimum_required(VERSION 3.22)
project(tile_export_example LANGUAGES C)
if(NOT CMAKE_CROSSCOMPILING)
  enable_language(CXX)  # for the program that exports the kernels, which a cross-compilation builds apart
endif()
find_package(tile 0.1 REQUIRED COMPONENTS export)

tile_add_kernels(cpu_linear SOURCES linear.cpp TARGETS c CONSTS N=256,512 K=128)
add_executable(on_cpu on_cpu.c)
target_link_libraries(on_cpu PRIVATE cpu_linear)

find_package(CUDAToolkit 12 QUIET)
if(TARGET CUDA::nvrtc AND NOT CMAKE_CROSSCOMPILING)
  tile_add_kernels(gpu_linear SHARED SOURCES linear.cpp TARGETS "cuda -arch=sm_90" "cuda -arch=sm_80"
                   CONSTS N=256,512 K=128)
  add_executable(on_gpu on_gpu.c)
  target_link_libraries(on_gpu PRIVATE gpu_linear CUDA::cudart_static)
endif()
