// A dependent launch starts early, and must still see all that the previous one wrote.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;

TILE_KERNEL(doubled_product, Tensor<half, M, 256> X, Tensor<half, 64, 256> W, Tensor<half, M, 256> H,
            Tensor<float, M, 64> Y) {
  for (auto row : Kernel(M, dependent_launch))
    for (auto j : Parallel(256)) H(row, j) = 2 * X(row, j);
  for (auto block : Kernel(ceildiv(M, 64), dependent_launch)) {
    Shared<half, 64, 64> h;
    Shared<half, 64, 64> w;
    Fragment<float, 64, 64> acc;
    clear(acc);
    for (auto k : Pipelined(4, stages(2))) {
      copy(H(block * 64, k * 64), h);
      copy(W(0, k * 64), w);
      gemm(h, w, acc, transpose_b);
    }
    copy(acc, Y(block * 64, 0));
  }
}

/// The launch before the product overwrites its weights, perhaps after they were prefetched.
TILE_KERNEL(with_new_weights, Tensor<half, M, 256> X, Tensor<half, 2048, 256> W, Tensor<int32_t, 1> First,
            Tensor<float, M, 2, 64> Y) {
  for (auto row : Kernel(128, dependent_launch))
    for (auto j : Parallel(256)) W(row, j) *= 2;
  for (const bool looks_up : {false, true}) {
    for (auto block : Kernel(ceildiv(M, 64), dependent_launch)) {
      Shared<half, 64, 64> x;
      Shared<half, 64, 64> w;
      Fragment<float, 64, 64> acc;
      const Index first = looks_up ? Index(First(0)) : Index(0);
      clear(acc);
      for (auto k : Pipelined(4, stages(2))) {
        copy(X(block * 64, k * 64), x);
        copy(W(first, k * 64), w);
        gemm(x, w, acc, transpose_b);
      }
      copy(acc, Y(Slice(block * 64, 64), looks_up ? 1 : 0, All));
    }
  }
}

}  // namespace

TEST_CASE("a product waits for the previous launch, and admits the next after its last load", "[ways]") {
  const auto x = small_integers<half>({70, 256}, 1);
  const auto w = small_integers<half>({64, 256}, 2);
  on_every_way([&](const Way& way) {
    auto h = filled<half>({70, 256}, 9);
    Array<float> y({70, 64});
    run(way, doubled_product, x, w, h, y);
    check_elements(y, [&](int64_t at) { return 2 * product_element(x, w, at); });
  });
  const std::string source = compile_kernel_source(doubled_product, "cuda -arch=sm_90");
  CHECK(source.rfind("tile_await_previous_launch();") < source.rfind("tile_tma_load"));
  CHECK(source.rfind("tile_tma_load") < source.find("tile_admit_next_launch();", source.rfind("__global__")));
  CHECK(occurrences(source, "tile_admit_next_launch();") == 2);
}

TEST_CASE("weights at places that need no memory are prefetched before the wait", "[ways]") {
  const auto x = small_integers<half>({70, 256}, 1);
  const auto old = small_integers<half>({2048, 256}, 2);
  const auto first = filled<int32_t>({1}, 64);
  on_every_way([&](const Way& way) {
    auto w = small_integers<half>({2048, 256}, 2);
    Array<float> y({70, 2, 64});
    run(way, with_new_weights, x, w, first, y);
    check_elements(y, [&](int64_t at) { return 2 * product_element(x, old, at / 128 * 2048 + at % 128); });
  });
  const std::string source = compile_kernel_source(with_new_weights, "cuda -arch=sm_90");
  const std::string call = "tile_tma_prefetch_2d(&";
  CHECK(occurrences(source, call) == 1);
  CHECK(source.find("tile_await_previous_launch();", source.find(call)) < source.find("tile_tma_load_2d(tile_"));
}
