# Kernels with tiles sized for a CPU's caches. Tests and benchmarks link them.
add_library(cpu_kernels OBJECT attention.cpp matmul_relu.cpp rows.cpp gguf.cpp gemm_packed.cpp)
target_link_libraries(cpu_kernels PUBLIC tile::compiled)
target_sources(tile_examples INTERFACE $<TARGET_OBJECTS:cpu_kernels>)
