// gemm_nt with its warp specialisation written out. The automatic schedule is the same one.
#include "tiling.hpp"
using namespace tiling;

TILE_KERNEL(gemm_scheduled, Tensor<bfloat16, M, K> A, Tensor<bfloat16, N, K> B, Tensor<bfloat16, M, N> C) {
  for (auto block : Kernel(sm_count(), threads(256), cluster(cluster_m, cluster_n), dependent_launch)) {
    Shared<bfloat16, BM, BK> a{"a"};
    Shared<bfloat16, BN, BK> b{"b"};
    Fragment<float, BM, BN> acc{"acc"};

    annotate_ws_schedule({
        .warps = 12,
        .roles = {{"math", 0, 8, 232}, {"loader", 8, 12, 40}},
        .pipelines = {{"operands", min(depth, 4), {a, b}}},
        .scopes = {{ws_root, {{"loader", {"tiles"}}, {"math", {"tiles"}}}},
                   {"tiles", {{"loader", {"steps"}}, {"math", {"clear", "steps", "store"}}}},
                   // Releasing one trip late keeps a product in flight while the next is started.
                   {"steps",
                    {{"loader", {ws_acquire("operands"), "load a", "load b", ws_commit("operands")}},
                     {"math", {ws_wait("operands"), "multiply", ws_release("operands", 1)}}}}},
    });

    for (auto [i, j] : Persistent(ceildiv(M, BM), ceildiv(N, BN), group(panel), ws_id("tiles"))) {
      clear(acc, ws_id("clear"));
      for (auto k : Serial(ceildiv(K, BK), ws_id("steps"))) {
        copy(A(i * BM, k * BK), a, ws_id("load a"));
        copy(B(j * BN, k * BK), b, ws_id("load b"));
        gemm(a, b, acc, transpose_b, ws_id("multiply"));
      }
      copy(acc, C(i * BM, j * BN), ws_id("store"));
    }
  }
}
