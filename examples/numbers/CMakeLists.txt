tile_add_examples(numbers attention_float8.cpp gemm_mxfp4.cpp gemm_float.cpp sampling.cpp sequences.cpp)
