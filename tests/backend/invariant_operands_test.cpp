// A wgmma whose left operand stays in registers through a loop, as attention's queries may.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

TILE_KERNEL(chained_products, Tensor<half, 64, 32> Q, Tensor<half, 96, 32> K, Tensor<float, 64, 32> Y) {
  for (auto block : Kernel(1)) {
    Fragment<half, 64, 32> q, weights;
    Fragment<float, 64, 32> scores, sums;
    Shared<half, 32, 32> keys;
    copy(Q, q);
    clear(sums);
    for (auto k : Pipelined(3, stages(2))) {
      copy(K(k * 32, 0), keys);
      gemm(q, keys, scores, transpose_b, clear_accum);
      copy(scores, weights);
      gemm(weights, keys, sums);
    }
    copy(sums, Y);
  }
}

TEST_CASE("an operand that a loop never changes is written again before each wgmma", "[ways]") {
  CHECK(occurrences(compile_kernel_source(chained_products, "cuda -arch=sm_90"), "tile_refresh_8_words((") == 1);
  on_every_way([](const Way& way) {
    auto q = small_integers<half>({64, 32}, 1);
    auto k = small_integers<half>({96, 32}, 2);
    Array<float> y({64, 32});
    run(way, chained_products, q, k, y);
    check_elements(y, [&](int64_t i) {
      double sum = 0;
      for (int64_t key = 0; key < 96; ++key)
        sum += product_element(q, k, i / 32 * 96 + key) * static_cast<double>(k[key * 32 + i % 32]);
      return sum;
    });
  });
}
