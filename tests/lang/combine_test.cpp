// reduce_with and scan_with. Most use the composition of maps x -> a x + b on words, which is exact, has no zero for
// an identity, and gives another result for any other order.
#include "misuse.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"lines"> lines;
constexpr Const<"n"> n;
constexpr Dyn<"length"> length;
constexpr Const<"workers"> workers{64};

constexpr auto composed = [](auto a0, auto b0, auto a1, auto b1) { return std::tuple(a0 * a1, b0 * a1 + b1); };

template <auto size>
void on_tensors(Tensor<uint32_t, lines, size> A, Tensor<uint32_t, lines, size> B, Tensor<uint32_t, lines, size> Forward,
                Tensor<uint32_t, lines, size> Backward, Tensor<uint32_t, lines> Total) {
  for (auto block : Kernel(1, threads(workers))) {
    scan_with<1>(std::tuple(A, B), std::tuple(std::ignore, Forward), composed);
    scan_with<1>(std::tuple(A, B), std::tuple(std::ignore, Backward), composed, reversed);
    reduce_with<1>(std::tuple(A, B), std::tuple(std::ignore, Total), composed);
  }
}

/// Along the first axis, in place, and through a view.
void on_tiles(Tensor<uint32_t, lines, n> A, Tensor<uint32_t, lines, n> B, Tensor<uint32_t, lines, n> Forward,
              Tensor<uint32_t, lines, n> Backward, Tensor<uint32_t, lines> Total) {
  for (auto block : Kernel(1, threads(workers))) {
    Fragment<uint32_t, n, lines> a;
    Shared<uint32_t, n, lines> b;
    Fragment<uint32_t, lines> total;
    transpose(A, a);
    transpose(B, b);
    reduce_with<0>(std::tie(a, b), std::tie(std::ignore, total), composed);
    copy(total, Total);
    scan_with<0>(std::tie(a, b), std::tie(a, b), composed);
    transpose(b, Forward);
    scan_with<1>(std::tuple(A, reshape<lines, n>(B)), std::tuple(std::ignore, reshape<lines, n>(Backward)), composed,
                 reversed);
  }
}

void check_composition(const PrimFunc& kernel, int64_t rows, int64_t columns, int threads) {
  INFO(rows << " x " << columns << " on " << threads << " threads");
  const auto a = array_of<uint32_t>({rows, columns}, [](int64_t i) { return i * 2654435761U | 1; });
  const auto b = array_of<uint32_t>({rows, columns}, [](int64_t i) { return i * i + 7; });
  Array<uint32_t> forward({rows, columns});
  Array<uint32_t> backward({rows, columns});
  for (int64_t i = 0; i < a.size(); ++i) {
    const int64_t j = a.size() - 1 - i;
    forward[i] = (i % columns > 0 ? forward[i - 1] * a[i] : 0) + b[i];
    backward[j] = (i % columns > 0 ? backward[j + 1] * a[j] : 0) + b[j];
  }
  on_every_way([&](const Way& way) {
    Array<uint32_t> ahead({rows, columns});
    Array<uint32_t> back({rows, columns});
    Array<uint32_t> total = filled<uint32_t>({rows}, 5);
    run(way, kernel, a, b, ahead, back, total, workers = threads);
    check_elements(ahead, [&](int64_t i) { return forward[i]; });
    check_elements(back, [&](int64_t i) { return backward[i]; });
    check_elements(total, [&](int64_t i) { return columns > 0 ? forward[(i + 1) * columns - 1] : 5; });
  });
}

TILE_KERNEL(moments, Tensor<tile::half, 2, 1000> X, Output<float, 2> Mean, Output<float, 2> Variance) {
  for (auto block : Kernel(1)) {
    Fragment<float, 2, 1000> ones;
    Fragment<float, 2, 1000> zeros;
    fill(ones, 1);
    clear(zeros);
    reduce_with<1>(std::tuple(ones, X, zeros), std::tuple(std::ignore, Mean, Variance),
                   [](auto n0, auto mean0, auto m0, auto n1, auto mean1, auto m1) {
                     const auto gap = mean1 - mean0;
                     const auto share = n1 / (n0 + n1);
                     return std::tuple(n0 + n1, mean0 + gap * share, m0 + m1 + gap * gap * n0 * share);
                   });
    for (auto i : Parallel(2)) Variance(i) /= 1000;
  }
}

/// The function has a loop, divides by its operands, and uses a value from outside.
TILE_KERNEL(divisors, Tensor<int32_t, 150> X, Output<int32_t, 150> Y, Output<int32_t, 30> Z) {
  for (auto block : Kernel(1, threads(32))) {
    const auto none = X(0) - 720;
    const auto gcd = [&](auto first, auto second) {
      Var<int32_t> a = first % second;
      Var<int32_t> b = second;
      While([&] { return a != none; },
            [&] {
              const auto rest = b % a;
              b = a;
              a = rest;
            });
      return b + 0;
    };
    scan_with<0>(X, Y, gcd);
    for (auto i : Parallel(30)) {
      Local<int32_t, 1> own;
      reduce_with<0>(X(Slice(i * 5, 5)), own, gcd);
      Z(i) = own(0);
    }
  }
}

}  // namespace

TEST_CASE("a user's function folds and scans in order, at any length", "[ways][nvrtc][combine]") {
  const PrimFunc fixed = prim_func("fixed", on_tensors<n>, {"A", "B", "Forward", "Backward", "Total"});
  const PrimFunc dynamic = prim_func("dynamic", on_tensors<length>, {"A", "B", "Forward", "Backward", "Total"});
  const PrimFunc tiles = prim_func("tiles", on_tiles, {"A", "B", "Forward", "Backward", "Total"});
  check_composition(fixed, 1, 1024, 64);
  check_composition(fixed, 3, 701, 40);
  for (const int64_t columns : {0, 1, 512, 1300}) check_composition(dynamic, 2, columns, 64);
  check_composition(tiles, 4, 77, 64);
  check_composition(tiles, 70, 9, 32);
}

TEST_CASE("Welford's variance is one reduction of three tiles", "[ways][nvrtc][combine]") {
  const auto x = array_of<tile::half>({2, 1000}, [](int64_t i) { return 1000 + i / 1000 + i % 2 * 4; });
  on_every_way([&](const Way& way) {
    Array<float> mean({2});
    Array<float> variance({2});
    run(way, moments, x, mean, variance);
    check_elements(
        mean, [](int64_t i) { return 1002 + i; }, 1e-6);
    check_elements(
        variance, [](int64_t) { return 4; }, 1e-3);
  });
}

TEST_CASE("a combining function may have statements, and sees only real elements", "[ways][nvrtc][combine]") {
  const auto x = array_of<int32_t>({150}, [](int64_t i) { return i == 0 ? 720 : 720 / (1 + i / 30) * (1 + i % 7); });
  on_every_way([&](const Way& way) {
    Array<int32_t> y({150});
    Array<int32_t> z({30});
    run(way, divisors, x, y, z);
    const auto gcd = [&](int64_t first, int64_t end) {
      return std::accumulate(x.begin() + first, x.begin() + end, 0, std::gcd<int32_t, int32_t>);
    };
    check_elements(y, [&](int64_t i) { return gcd(0, i + 1); });
    check_elements(z, [&](int64_t i) { return gcd(i * 5, i * 5 + 5); });
  });
  const std::string script = specialize(divisors).script();
  CHECK(parse_script(script).script() == script);
}

TEST_CASE("a combining function with an effect is an error", "[combine]") {
  check_contains(misuse([](const Row& x) {
                   Shared<float, 1> total;
                   reduce_with<0>(x, total, [&](auto a, auto b) { return x(0) = a, b; });
                 }),
                 {line(-2), "may only compute"});
  check_contains(misuse([](const Row& x) {
                   for (auto i : Parallel(8)) scan_with<0>(x, x, [](auto a, auto b) { return a * b; });
                 }),
                 {line(-2), "needs the whole block"});
  check_contains(misuse([](const Row& x) { scan_with<0>(x(Slice(0, 4)), x, [](auto a, auto b) { return a * b; }); }),
                 {line(-1), "the target needs"});
}
