tile_add_examples(numbers gemm_mxfp4.cpp gemm_float.cpp sampling.cpp sequences.cpp)
