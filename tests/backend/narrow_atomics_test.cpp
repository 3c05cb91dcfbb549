// Additions to tensors of 16-bit floats leave in vectors or by TMA, since a single one is a loop of exchanges.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

template <class T>
void added_products(Tensor<half, 60, 64> A, Tensor<half, 64, 64> B, Tensor<T, 60, 64> C, Tensor<T, 3, 1001> Rows) {
  for (auto part : Kernel(2)) {
    Shared<half, 64, 32> a, b;
    Fragment<float, 64, 64> sums;
    copy(A(0, part * 32), a);
    copy(B(0, part * 32), b);
    gemm(a, b, sums, transpose_b, clear_accum);
    atomic_add(C(0, 0), sums);
    for (auto [i, j] : Parallel(3, 1001)) atomic_add(Rows(i, j), (i + j) % 16 + part);
  }
}

template <class T>
void check_additions() {
  const PrimFunc kernel = prim_func("added_products", added_products<T>, {"A", "B", "C", "Rows"});
  check_contains(compile_kernel_source(kernel, "cuda -arch=sm_90"), {"cp.reduce.async.bulk", "add.noftz.v4."});
  on_every_way([&](const Way& way) {
    const auto a = array_of<half>({60, 64}, [](int64_t i) { return i % 7 % 3 - 1; });
    const auto b = small_integers<half>({64, 64}, 2);
    auto c = filled<T>({60, 64}, 1);
    auto rows = filled<T>({3, 1001}, 2);
    run(way, kernel, a, b, c, rows);
    check_elements(c, [&](int64_t i) { return 1 + product_element(a, b, i); });
    check_elements(rows, [](int64_t i) { return 3 + 2 * ((i / 1001 + i % 1001) % 16); });
  });
}

}  // namespace

TEST_CASE("16-bit floats are added by TMA and in vectors", "[ways]") {
  check_additions<half>();
  check_additions<bfloat16>();
}
