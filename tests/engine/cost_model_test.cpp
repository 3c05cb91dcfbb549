// The cost model against what can be counted by hand, and the candidates as a kernel declares them.
#include "../fuzz/fuzz.hpp"
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Const<"BM"> BM;
constexpr Const<"BN"> BN{64};
constexpr Const<"spare"> spare{1};

const Target hopper("cuda -arch=sm_90");

TILE_KERNEL(estimated_copy, Tensor<float, M, 1024> X, Tensor<float, M, 1024> Y) {
  for (auto row : Kernel(M)) copy(X(row, All), Y(row, All));
}

TILE_KERNEL(estimated_walk, Tensor<float, 4096, 1024> X, Tensor<int32_t, 1> count, Tensor<float, 1024> Y,
            Scalar<int32_t> rounds) {
  annotate_typical_value(count, spare * 100);
  for (auto block : Kernel(1))
    for (auto round : Serial(rounds))
      for (auto row : Serial(count(0))) copy(X(row, All), Y);
}

TILE_KERNEL(bounded_walk, Tensor<float, M, 1024> X, Tensor<int32_t, 1> count, Tensor<float, 1024> Y) {
  for (auto block : Kernel(1))
    for (auto row : Serial(min(count(0), M))) copy(X(row, All), Y);
}

TILE_KERNEL(cleared_twice, Tensor<float, M> X, Tensor<float, M> Y) {
  for (const auto* tensor : {&X, &Y}) {
    annotate_candidates(BN, {64, 4096});
    for (auto block : Kernel(ceildiv(M, BN))) clear((*tensor)(Slice(block * BN, BN)));
  }
}

TILE_KERNEL(chosen_product, Tensor<half, M, 64> A, Tensor<half, 128, 64> B, Tensor<float, M, 128> C) {
  annotate_candidates({{BM = 128, BN = 128}, {BM = 16}, {BM = 4096, BN = 128}});
  for (auto [x, y] : Kernel(ceildiv(128, BN), ceildiv(M, BM))) {
    Shared<half, BM, 64> a;
    Shared<half, BN, 64> b;
    Fragment<float, BM, BN> acc;
    copy(A(y * BM, 0), a);
    copy(B(x * BN, 0), b);
    gemm(a, b, acc, transpose_b, clear_accum);
    copy(acc, C(y * BM, x * BN));
  }
}

template <int kind>
void badly_chosen(Tensor<float, BN> X) {
  if (kind == 0) annotate_candidates(spare, {1, 2});
  if (kind == 1) annotate_candidates(BN, {1, 2});
  if (kind == 2) annotate_candidates(BM, {1, 2}), annotate_candidates({{BM = 4}});
  if (kind == 3) annotate_candidates({{BM = 1.5}});
  if (kind == 4) annotate_candidates(BM, {});
  for (auto block : Kernel(BM)) clear(X);
}

template <int kind>
std::string refusal() {
  return error_of([] { prim_func("bad", badly_chosen<kind>, {"X"}).script(); });
}

Estimate product_of(int64_t m, int64_t n, int64_t k) {
  return estimate(find_kernel("gemm_nt"), hopper, set<"M">(m), set<"N">(n), set<"K">(k));
}

}  // namespace

TEST_CASE("an estimate lies near the floor that bytes or products set, and names it") {
  const Estimate copied = estimate(estimated_copy, hopper, set<"M">(1 << 18));
  CHECK(copied.bound == "memory");
  CHECK(copied.seconds > 2.147e9 / 3.35e12);
  CHECK(copied.seconds < 2.147e9 / 2.4e12);
  CHECK(estimate(estimated_copy, hopper, set<"M">(1)).bound == "launches");
  CHECK(estimate(estimated_copy, hopper, set<"M">(0)).seconds == 0);
  CHECK(estimate(estimated_copy, "cuda -arch=sm_80", set<"M">(1 << 18)).seconds > 1.5 * copied.seconds);
  CHECK(estimate(estimated_copy, "c -march=generic", set<"M">(1 << 18)).bound == "memory");

  const Estimate square = product_of(8192, 8192, 8192);
  CHECK(square.seconds > 1.1e12 / 989e12);
  CHECK(square.seconds < 1.1e12 / 600e12);
  CHECK(product_of(1, 8192, 8192).bound == "memory");
}

TEST_CASE("a loop runs as long as the scalars and the typical values say") {
  const auto seconds = [](int rounds, int hundreds) {
    return estimate(estimated_walk, hopper, set<"rounds">(rounds), spare = hundreds).seconds;
  };
  CHECK(std::abs(seconds(10, 4) / seconds(10, 1) - 4) < 0.2);
  CHECK(std::abs(seconds(40, 1) / seconds(10, 1) - 4) < 0.2);
  check_contains(error_of([] { estimate(estimated_copy, hopper); }), {"needs `M`"});
  check_contains(error_of([] { estimate(estimated_copy, hopper, set<"M">(-4)); }), {"`M` cannot be -4"});
}

TEST_CASE("a loop that the data end is taken to reach its bound") {
  const auto seconds = [](int rows) { return estimate(bounded_walk, hopper, set<"M">(rows)).seconds; };
  CHECK(std::abs(seconds(4000) / seconds(1000) - 4) < 0.2);
}

TEST_CASE("a choice that is declared twice counts once") {
  CHECK(occurrences(cleared_twice.script(), "choose") == 1);
  CHECK(describe(estimate(cleared_twice, hopper, set<"M">(1 << 26)).constants) == "BN=4096");
}

TEST_CASE("every generated kernel has an estimate") {
  for (uint64_t seed = 0; seed < 2 * quick_seeds; ++seed) {
    INFO("seed " << seed);
    const Case made = generate(seed);
    const detail::Function function = detail::specialized(made.function, {});
    const detail::CallValues call = values_of_call(made.function, made.data.arguments());
    for (const Target& target : {hopper, Target("cuda -arch=sm_75"), Target("c")}) {
      const double seconds = estimate_call(function, {target}, {call.data(), call.size()}).seconds;
      CHECK((seconds >= 0 && seconds < 1));
    }
  }
}

TEST_CASE("candidates that do not fit are left out, and a keyword keeps those that go with it") {
  const auto chosen = [](int64_t rows, const auto&... keywords) {
    return describe(estimate(chosen_product, hopper, set<"M">(rows), keywords...).constants);
  };
  CHECK(chosen(3) == "BM=16 BN=64");
  CHECK(chosen(3, BN = 128) == "BM=128");
  CHECK(chosen(1 << 20, BM = 16) == "BN=64");
  CHECK(chosen(1 << 20).find("4096") == std::string::npos);
  verify(chosen_product, hopper, set<"M">(3));
}

TEST_CASE("candidates and typical values survive a script") {
  for (const PrimFunc& kernel : {PrimFunc(chosen_product), PrimFunc(estimated_walk)})
    CHECK(parse_kernel(kernel.script()).script() == kernel.script());
  check_contains(chosen_product.script(), {"const BM = 128", "choose [BM: 128, BN: 128], [BM: 16], "});
  check_contains(estimated_walk.script(), {"typical(1, spare * 100)"});
}

TEST_CASE("candidates that cannot be chosen are refused") {
  check_contains(refusal<0>(), {"cost_model_test.cpp:", "uses no constant `spare`"});
  check_contains(refusal<1>(), {"`BN` shapes `X`, so the caller must choose it"});
  check_contains(refusal<2>(), {"`BM` is chosen twice"});
  check_contains(refusal<3>(), {"cannot hold 1.5"});
  check_contains(refusal<4>(), {"has no candidates"});
}
