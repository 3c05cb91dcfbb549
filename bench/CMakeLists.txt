# The peers are loaded at run time, so this builds without them.
add_executable(tile_bench main.cpp launch.cpp cpu.cpp cpu_matmul.cpp cpu_bandwidth.cpp cpu_pytorch.cpp compile_time.cpp
                          cpu_onednn.cpp cpu_ggml.cpp cpu_threads.cpp checkers.cpp driver.cpp scaling.cpp)
target_link_libraries(tile_bench PRIVATE tile_examples tile::compiled)
target_compile_definitions(tile_bench PRIVATE TILE_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
                                              TILE_BUILD_FOLDER="${PROJECT_BINARY_DIR}" TILE_CXX="${CMAKE_CXX_COMPILER}"
                                              TILE_CMAKE="${CMAKE_COMMAND}")
add_dependencies(tile_bench tile-compile tile_main)

add_executable(tile_fit_rates EXCLUDE_FROM_ALL fit_rates.cpp)
target_link_libraries(tile_fit_rates PRIVATE gemm_kernels inference_kernels)

# What bench/gpu loads.
add_library(tile_bridge MODULE bridge.cpp drafts.cpp spellings.cpp flex_attention.cpp drafts/elementwise.cpp drafts/exchanges.cpp
                               drafts/fused_products.cpp drafts/movement.cpp
                               drafts/norms.cpp drafts/products.cpp drafts/quantisers.cpp drafts/reductions.cpp)
target_link_libraries(tile_bridge PRIVATE gemm_kernels inference_kernels numbers_kernels matmul_kernels attention_kernels)
