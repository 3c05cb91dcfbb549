tile_add_examples(inference attention_forward.cpp attention_backward.cpp decode.cpp rows.cpp gemm_int4.cpp grouped_gemm.cpp
                  mla_decode.cpp paged_prefill.cpp sparse_attention.cpp gated_delta_rule.cpp moe_layer.cpp)

add_executable(decoder_layer decoder_layer.cpp)
target_link_libraries(decoder_layer PRIVATE gemm_kernels inference_kernels)
