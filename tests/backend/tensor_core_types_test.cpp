// gemm on every operand type, transposed either way, from shared memory and from fragments.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;

enum Mode : uint8_t { Plain, Tf32, FastAccum };

template <bool given, class Flag>
auto flag_if(Flag /*flag*/) {
  return std::conditional_t<given, Flag, detail::NoOption>{};
}

template <template <class, auto...> class Tile, class A, class B, class Sum, bool ta, bool tb, Mode mode>
void product(Tensor<A, M, K> left, Tensor<B, N, K> right, Output<Sum, M, N> C) {
  for (auto block : Kernel(1)) {
    std::conditional_t<ta, Tile<A, K, M>, Tile<A, M, K>> a;
    std::conditional_t<tb, Tile<B, N, K>, Tile<B, K, N>> b;
    Fragment<Sum, M, N> acc;
    if constexpr (ta)
      transpose(left, a);
    else
      copy(left, a);
    if constexpr (tb)
      copy(right, b);
    else
      transpose(right, b);
    fill(acc, 1);
    gemm(a, b, acc, flag_if<ta>(transpose_a), flag_if<tb>(transpose_b), flag_if<mode == Tf32>(tf32),
         flag_if<mode == FastAccum>(fast_accum));
    copy(acc, C);
  }
}

template <template <class, auto...> class Tile, class A, class B, class Sum, bool ta, bool tb, Mode mode = Plain>
void check_product(int64_t m, int64_t n, int64_t k, const char* on_hopper) {
  const PrimFunc kernel = prim_func("product", product<Tile, A, B, Sum, ta, tb, mode>, {"A", "B", "C"});
  INFO(detail::name_of(dtype_of<A>) << " " << m << " x " << n << " x " << k << ", transposed " << ta << tb);
  const Array<A> a = small_integers<A>({m, k}, 1);
  const Array<B> b = small_integers<B>({n, k}, 2);
  check_contains(lower(specialize(kernel, a, b), "cuda -arch=sm_90").report(), {on_hopper});
  const auto expected = [&](int64_t i) {
    double sum = 1;
    for (int64_t j = 0; j < k; ++j)
      sum += static_cast<double>(a.get(i / n * k + j)) * static_cast<double>(b.get(i % n * k + j));
    return sum;
  };
  on_every_way([&](const Way& way) { check_elements<Sum>(run(way, kernel, a, b), expected); });
}

TILE_KERNEL(running_sums, Tensor<half, 64, 16> A, Output<float, 2, 64, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 16> a;
    Fragment<float, 64, 64> acc;
    std::array<Fragment<float, 64, 64>, 2> seen{Fragment<float, 64, 64>(), Fragment<float, 64, 64>()};
    copy(A, a);
    clear(acc);
    for (const auto& one : seen) {
      gemm(a, a, acc, transpose_b);
      for (auto [i, j] : Parallel(64, 64)) one(i, j) = acc(i, j) + 1;
    }
    for (int k = 0; k < 2; ++k) copy(seen[k], C(k, All, All));
  }
}

}  // namespace

TEST_CASE("8-bit and tf32 products use the tensor cores", "[ways]") {
  check_product<Shared, int8_t, int8_t, int32_t, false, true>(64, 48, 96, "uses wgmma");
  check_product<Shared, uint8_t, uint8_t, int32_t, true, false>(24, 40, 32, "uses mma.sync");
  check_product<Fragment, int8_t, int8_t, int32_t, false, false>(64, 40, 64, "uses mma.sync");
  check_product<Shared, float8_e4m3, float8_e4m3, float, false, true>(64, 144, 160, "uses wgmma");
  check_product<Shared, float8_e4m3, float8_e5m2, float, true, true, FastAccum>(64, 32, 64, "uses wgmma");
  check_product<Fragment, float8_e5m2, float8_e5m2, float, false, true>(20, 12, 64, "uses mma.sync");
  check_product<Shared, float, float, float, false, true, Tf32>(64, 24, 40, "uses wgmma");
  check_product<Fragment, float, float, float, true, false, Tf32>(17, 9, 16, "uses mma.sync");
}

TEST_CASE("one expression on an accumulator has another value after the next gemm", "[ways]") {
  const auto a = small_integers<half>({64, 16}, 1);
  on_every_way([&](const Way& way) {
    check_elements<float>(run(way, running_sums, a),
                          [&](int64_t i) { return (i < 4096 ? 1 : 2) * product_element(a, a, i % 4096) + 1; });
  });
}

TEST_CASE("double products use the tensor cores, with either operand running either way", "[ways]") {
  check_product<Shared, double, double, double, false, false>(64, 64, 16, "uses mma.sync");
  check_product<Shared, double, double, double, false, true>(33, 21, 32, "uses mma.sync");
  check_product<Shared, double, double, double, true, false>(18, 42, 24, "uses mma.sync");
  check_product<Fragment, double, double, double, true, true>(16, 8, 8, "uses mma.sync");
}

TEST_CASE("a double product keeps all its bits", "[ways]") {
  const Array<double> a = filled<double>({16, 16}, 1 + 0x1p-45);
  const PrimFunc kernel =
      prim_func("exact", product<Shared, double, double, double, false, true, Plain>, {"A", "B", "C"});
  on_every_way([&](const Way& way) {
    check_elements<double>(run(way, kernel, a, filled<double>({8, 16}, 1)), [](int64_t) { return 17 + 0x1p-41; });
  });
}

TEST_CASE("exact float products fall back, and depths that no instruction divides are padded", "[ways]") {
  check_product<Shared, float, float, float, true, true>(16, 8, 8, "scalar multiply-adds");
  check_product<Fragment, double, double, double, true, false>(8, 12, 5, "pad their depth to 8");
  check_product<Shared, int8_t, int8_t, int32_t, false, true>(8, 8, 20, "from 20 to 32 columns");
}

TEST_CASE("tf32 drops the low 13 bits of each operand, and float keeps them", "[ways]") {
  const Array<float> a = filled<float>({64, 8}, 1 + 0x1p-10 + 0x1p-11 + 0x1p-12);
  const Array<float> b = filled<float>({8, 8}, 1);
  const PrimFunc rounded =
      prim_func("rounded", product<Shared, float, float, float, false, true, Tf32>, {"A", "B", "C"});
  const PrimFunc exact = prim_func("exact", product<Shared, float, float, float, false, true, Plain>, {"A", "B", "C"});
  on_every_way([&](const Way& way) {
    check_elements<float>(run(way, rounded, a, b), [](int64_t) { return 9 + 0x1p-7; });
    check_elements<float>(run(way, exact, a, b), [&](int64_t) { return 1 + 8.0 * a[0]; });
  });
}

TEST_CASE("8-bit floats are summed with float's accuracy over a long depth", "[ways]") {
  // Each term after the first is below what 14 bits of the running sum can hold.
  const Array<float8_e4m3> a = array_of<float8_e4m3>({64, 512}, [](int64_t i) {
    return i % 512 == 0 ? 256 : i % 512 < 128 ? 0 : 0.125;
  });
  const PrimFunc kernel =
      prim_func("deep", product<Shared, float8_e4m3, float8_e4m3, float, false, true, Plain>, {"A", "B", "C"});
  on_every_way([&](const Way& way) {
    check_elements<float>(run(way, kernel, a, a), [](int64_t) { return 1 + 65536 + 384 / 64; });
  });
}

TILE_KERNEL(heads_of_72, Tensor<half, 64, 72> Q, Tensor<half, 64, 72> Keys, Tensor<float, 64, 72> Y) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 72> q;
    Shared<half, 32, 72> keys;
    Fragment<float, 64, 32> scores;
    Fragment<half, 64, 32> weights;
    Fragment<float, 64, 72> sums;
    for (auto [i, j] : Parallel(64, 72)) q(i, j) = -Q(i, j);
    clear(sums);
    for (auto step : Pipelined(2)) {
      copy(Keys(step * 32, 0), keys);
      gemm(q, keys, scores, transpose_b, clear_accum);
      copy(scores, weights);
      gemm(weights, keys, sums);
    }
    copy(sums, Y);
  }
}

TEST_CASE("a head of 72 is padded in place, and keeps wgmma and TMA", "[ways]") {
  const std::string report = lower(specialize(heads_of_72), "cuda -arch=sm_90").report();
  check_contains(report, {"from 72 to 80 columns", "runs ahead by TMA"});
  CHECK(occurrences(report, "uses wgmma") == 2);
  CHECK(occurrences(report, "first copies") == 0);
  on_every_way([](const Way& way) {
    const auto q = small_integers<half>({64, 72}, 1);
    const auto keys = small_integers<half>({64, 72}, 2);
    Array<float> y({64, 72});
    run(way, heads_of_72, q, keys, y);
    check_elements(y, [&](int64_t i) {
      double sum = 0;
      for (int64_t key = 0; key < 64; ++key)
        sum -= product_element(q, keys, i / 72 * 64 + key) * static_cast<double>(keys[key * 72 + i % 72]);
      return sum;
    });
  });
}

TILE_KERNEL(bytes_across_rows, Tensor<int8_t, 24, 64> A, Tensor<int8_t, 64, 128> B, Tensor<int32_t, 24, 128> C) {
  for (auto block : Kernel(1)) {
    Shared<int8_t, 24, 64> a;
    Shared<int8_t, 64, 128> b;
    Fragment<int32_t, 24, 128> sums;
    copy(A, a);
    copy(B, b);
    gemm(a, b, sums, clear_accum);
    copy(sums, C);
  }
}

TEST_CASE("ldmatrix transposes an operand of bytes", "[ways]") {
  check_contains(compile_kernel_source(bytes_across_rows, "cuda -arch=sm_90"), {"ldmatrix", ".trans"});
  on_every_way([](const Way& way) {
    const auto a = small_integers<int8_t>({24, 64}, 1);
    const auto b = small_integers<int8_t>({128, 64}, 2);
    Array<int32_t> c({24, 128});
    run(way, bytes_across_rows, a, array_of<int8_t>({64, 128}, [&](int64_t i) { return b[i % 128 * 64 + i / 128]; }),
        c);
    check_elements(c, [&](int64_t i) { return product_element(a, b, i); });
  });
}
