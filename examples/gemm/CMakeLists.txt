tile_add_examples(gemm gemm.cpp scheduled.cpp float8.cpp fused.cpp)
