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
