// Where a gemm's operands come from: slices and batches in place, any depth, registers, and register tiles.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"first"> first;
constexpr Const<"team"> team{128};
constexpr int64_t trips = 4;

template <bool given, class Flag>
auto flag_if(Flag /*flag*/) {
  return std::conditional_t<given, Flag, detail::NoOption>{};
}

template <class T>
using SumOf =
    std::conditional_t<std::same_as<T, int8_t>, int32_t, std::conditional_t<std::same_as<T, double>, double, float>>;

/// A pipelined loop over whole tiles, which are stored as the gemm takes them.
template <class T, bool ta, bool tb, bool rounds = false>
void looped(std::conditional_t<ta, Tensor<T, trips, K, M>, Tensor<T, trips, M, K>> A,
            std::conditional_t<tb, Tensor<T, trips, N, K>, Tensor<T, trips, K, N>> B, Output<SumOf<T>, M, N> C) {
  for (auto block : Kernel(1, threads(team))) {
    std::conditional_t<ta, Shared<T, K, M>, Shared<T, M, K>> a{"a"};
    std::conditional_t<tb, Shared<T, N, K>, Shared<T, K, N>> b{"b"};
    Fragment<SumOf<T>, M, N> acc;
    clear(acc);
    for (auto k : Pipelined(trips, stages(3))) {
      copy(A(k, All, All), a);
      copy(B(k, All, All), b);
      gemm(a, b, acc, flag_if<ta>(transpose_a), flag_if<tb>(transpose_b), flag_if<rounds>(tf32));
    }
    copy(acc, C);
  }
}

/// What a target makes of a kernel.
struct Lowered {
  std::string report;
  std::string source;
};

template <class... Args>
Lowered lowered_for(const Target& target, const PrimFunc& kernel, const Args&... args) {
  const Module module = lower(specialize(kernel, args...), target);
  return {module.report(), print_source(module)};
}

const char* const hopper = "cuda -arch=sm_90";

/// Checks the sums on every way.
template <class T, bool ta, bool tb, bool rounds = false>
Lowered checked_loop(int64_t m, int64_t n, int64_t k, int64_t threads = 128, const Target& target = hopper) {
  INFO(detail::name_of(dtype_of<T>) << " " << m << " x " << n << " x " << k << ", transposed " << ta << tb);
  const PrimFunc kernel = prim_func("looped", looped<T, ta, tb, rounds>, {"A", "B", "C"});
  const Array<T> a = small_integers<T>(ta ? Dims{trips, k, m} : Dims{trips, m, k}, 1);
  const Array<T> b = small_integers<T>(tb ? Dims{trips, n, k} : Dims{trips, k, n}, 2);
  std::vector<double> sums(m * n);
  for (int64_t t = 0; t < trips * k; ++t) {
    for (int64_t i = 0; i < m * n; ++i) {
      sums[i] += static_cast<double>(a[ta ? t * m + i / n : (t / k * m + i / n) * k + t % k]) *
                 static_cast<double>(b[tb ? (t / k * n + i % n) * k + t % k : t * n + i % n]);
    }
  }
  on_every_way([&](const Way& way) {
    check_elements<SumOf<T>>(run(way, kernel, a, b, set<"team">(threads)), [&](int64_t i) { return sums[i]; });
  });
  return lowered_for(target, kernel, a, b, set<"team">(threads));
}

/// Of tiles of 128 columns, the gemms take 32 from `first`, and 32 from a place that only the iteration tells.
TILE_KERNEL(along_k, Tensor<half, trips, 64, 128> A, Tensor<half, trips, 16, 128> B, Output<float, 64, 16> C) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 128> a;
    Shared<half, 16, 128> b;
    Fragment<float, 64, 16> acc;
    clear(acc);
    for (auto k : Pipelined(trips, stages(3))) {
      copy(A(k, All, All), a);
      copy(B(k, All, All), b);
      gemm(a(All, Slice(first, 32)), b(All, Slice(first, 32)), acc, transpose_b);
      gemm(a(All, Slice(k * 16, 32)), b(All, Slice(k * 32, 32)), acc, transpose_b);
    }
    copy(acc, C);
  }
}

/// The rows of A from `first`, and an MN-major B's columns from there.
TILE_KERNEL(along_mn, Tensor<half, 128, 16> A, Tensor<half, 16, 128> B, Output<float, 64, 32> C) {
  for (auto block : Kernel(1)) {
    Shared<half, 128, 16> a{"a"};
    Shared<half, 16, 128> b{"b"};
    Fragment<float, 64, 32> acc;
    copy(A, a);
    copy(B, b);
    gemm(a(Slice(first, 64), All), b(All, Slice(first, 32)), acc, clear_accum);
    copy(acc, C);
  }
}

TILE_KERNEL(batched, Tensor<half, trips, 2, 64, 32> A, Tensor<half, trips, 2, 32, 16> B, Output<float, 64, 16> C) {
  for (auto block : Kernel(1)) {
    Shared<half, 2, 64, 32> a;
    Shared<half, 2, 32, 16> b;
    Fragment<float, 64, 16> acc;
    clear(acc);
    for (auto k : Pipelined(trips, stages(2))) {
      copy(A(k, All, All, All), a);
      copy(B(k, All, All, All), b);
      for (auto one : Serial(2)) gemm(a(one, All, All), b(1 - one, All, All), acc);
    }
    copy(acc, C);
  }
}

/// (A * A^T) * A, with the first product in registers.
TILE_KERNEL(chained, Tensor<half, 24, 24> A, Output<float, 24, 24> C) {
  for (auto block : Kernel(1, threads(64))) {
    Shared<half, 24, 24> a;
    Fragment<float, 24, 24> scores;
    Fragment<half, 24, 24> weights;
    Fragment<float, 24, 24> sums;
    copy(A, a);
    gemm(a, a, scores, transpose_b, clear_accum);
    copy(scores, weights);
    gemm(weights, a, sums, clear_accum);
    copy(sums, C);
  }
}

/// Of a fragment of ones, two gemms add to 16 columns each from `first`, and a third overwrites the last 16.
template <class T>
void into_slices(Tensor<T, 128, 32> A, Tensor<T, 16, 32> B, Output<float, 128, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<T, 128, 32> a;
    Shared<T, 16, 32> b;
    Fragment<float, 128, 64> acc;
    copy(A, a);
    copy(B, b);
    fill(acc, 1);
    for (auto part : Unroll(2)) gemm(a, b, acc(All, Slice(first + part * 16, 16)), transpose_b);
    gemm(a, b, acc(All, Slice(48, 16)), transpose_b, clear_accum);
    copy(acc, C);
  }
}

template <class T>
void check_slices_of_sums(int64_t start) {
  const PrimFunc kernel = prim_func("into_slices", into_slices<T>, {"A", "B", "C"});
  const auto a = small_integers<T>({128, 32}, 1);
  const auto b = small_integers<T>({16, 32}, 2);
  on_every_way([&](const Way& way) {
    check_elements<float>(run(way, kernel, a, b, set<"first">(start)), [&](int64_t i) {
      const int64_t j = i % 64;
      if (j >= 48) return product_element(a, b, i / 64 * 16 + j - 48);
      return j >= start && j < start + 32 ? 1 + product_element(a, b, i / 64 * 16 + (j - start) % 16) : 1.0;
    });
  });
  const std::string report = lowered_for(hopper, kernel, set<"first">(start)).report;
  check_contains(report, {"uses wgmma"});
  CHECK((occurrences(report, "sums into a copy") + occurrences(report, "layout conversion") == 0) == (start % 8 == 0));
}

TILE_KERNEL(two_blocks, Tensor<half, 128, 256> A, Output<float, 128, 128> C) {
  for (auto block : Kernel(1, threads(256))) {
    Shared<half, 128, 64> a;
    Fragment<float, 128, 128> acc;
    annotate_min_blocks_per_sm(2);
    clear(acc);
    for (auto k : Pipelined(trips, stages(3))) {
      copy(A(0, k * 64), a);
      gemm(a, a, acc, transpose_b);
    }
    copy(acc, C);
  }
}

/// B is computed into a `Tile`, as [N, K] or as [K, N].
template <template <class, auto...> class Tile, class T, bool tb>
void widened(Tensor<T, 32, trips * 32> A, Tensor<int8_t, 64, trips * 32> W, Output<float, 32, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<T, 32, 32> a;
    Shared<int8_t, 64, 32> q;
    std::conditional_t<tb, Tile<T, 64, 32>, Tile<T, 32, 64>> w{"w"};
    Fragment<float, 32, 64> acc;
    clear(acc);
    for (auto k : Pipelined(trips, stages(3))) {
      copy(A(0, k * 32), a);
      copy(W(0, k * 32), q);
      for (auto [i, j] : Parallel(tb ? 64 : 32, tb ? 32 : 64)) w(i, j) = cast<float>(tb ? q(i, j) : q(j, i));
      gemm(a, w, acc, flag_if<tb>(transpose_b));
    }
    copy(acc, C);
  }
}

template <template <class, auto...> class Tile, class T, bool tb>
void check_widened() {
  const PrimFunc kernel = prim_func("widened", widened<Tile, T, tb>, {"A", "W", "C"});
  const auto a = small_integers<T>({32, trips * 32}, 1);
  const auto w = small_integers<int8_t>({64, trips * 32}, 2);
  const auto same = array_of<T>(w.shape(), [&](int64_t i) { return static_cast<float>(w[i]); });
  on_every_way([&](const Way& way) {
    check_elements<float>(run(way, kernel, a, w), [&](int64_t i) { return product_element(a, same, i); });
  });
  const Lowered made = lowered_for(hopper, kernel);
  check_contains(made.report, {"swaps its operands, so that `w` goes through registers", "uses wgmma"});
  check_contains(made.source, {"_r_k("});
  CHECK(occurrences(made.report, "gemm first") + occurrences(made.report, "layout conversion") == 0);
}

double at(const Array<half>& array, int64_t index) { return static_cast<double>(array[index]); }

/// Whether an MMA is still to come after the last release of a stage.
bool multiplies_a_step_late(const std::string& source) {
  const std::string kernel = source.substr(source.find("__global__"));
  const size_t release = kernel.rfind("tile_mbarrier_arrive(");
  return release != std::string::npos && kernel.find("tile_mma_", release) != std::string::npos;
}

TILE_KERNEL(stacked_heads, Tensor<half, 4, 16, 32> Q, Tensor<half, 128, 32> K, Tensor<float, 64, 64> S) {
  for (auto block : Kernel(1)) {
    Shared<half, 4, 16, 32> q;
    Shared<half, 128, 32> k;
    Fragment<float, 64, 64> scores;
    copy(Q, q);
    clear(q(2, All, All));
    If(Const<"corners", bool>(false), [&] { fill(q(All, 0, 0), 3); });
    copy(K, k);
    gemm(reshape<64, 32>(q), reshape<2, 64, 32>(k)(1, All, All), scores, transpose_b, clear_accum);
    copy(scores, S);
  }
}

}  // namespace

TEST_CASE("behind a producer, mma.sync keeps its last step for the next iteration", "[ways]") {
  const Lowered made = checked_loop<half, false, true>(64, 32, 32, 128, "cuda -arch=sm_120");
  check_contains(made.report, {"role producer"});
  CHECK(multiplies_a_step_late(made.source));
  CHECK_FALSE(multiplies_a_step_late(checked_loop<half, false, true>(64, 32, 16, 128, "cuda -arch=sm_120").source));
}

TEST_CASE("exact float products use register tiles, with 16-byte loads of either operand either way", "[ways]") {
  for (const Lowered& made :
       {checked_loop<float, false, false>(32, 64, 8), checked_loop<float, false, true>(32, 64, 8),
        checked_loop<float, true, false>(32, 64, 8), checked_loop<float, true, true>(32, 64, 8)}) {
    check_contains(made.report, {"uses register tiles of 4 x 4", "loads `a` by 16 bytes", "loads `b` by 16 bytes"});
    CHECK(occurrences(made.report, "gemm first") == 0);
  }
  check_contains(checked_loop<float, true, false>(29, 46, 5, 96).report, {"uses register tiles"});
  check_contains(checked_loop<bfloat16, false, false>(32, 32, 6, 64, "cuda -arch=sm_75").report,
                 {"uses register tiles"});
}

TEST_CASE("a gemm reads aligned slices along K in place, and copies others", "[ways]") {
  const auto a = small_integers<half>({trips, 64, 128}, 1);
  const auto b = small_integers<half>({trips, 16, 128}, 2);
  for (const int64_t start : {48, 8, 3}) {
    const auto expected = [&](int64_t i) {
      double sum = 0;
      for (int64_t t = 0; t < trips * 32; ++t) {
        const int64_t k = t / 32;
        const int64_t left = (k * 64 + i / 16) * 128 + t % 32;
        const int64_t right = (k * 16 + i % 16) * 128 + t % 32;
        sum += at(a, left + start) * at(b, right + start) + at(a, left + k * 16) * at(b, right + k * 32);
      }
      return sum;
    };
    on_every_way(
        [&](const Way& way) { check_elements<float>(run(way, along_k, a, b, set<"first">(start)), expected); });
    const auto copies = [&](const char* target) {
      return occurrences(lowered_for(target, along_k, set<"first">(start)).report, "gemm first copies") > 0;
    };
    CHECK(copies(hopper) == (start % 16 != 0));
    CHECK(copies("cuda -arch=sm_80") == (start % 8 != 0));
  }
}

TEST_CASE("a gemm reads slices along M and N in place", "[ways]") {
  const auto a = small_integers<half>({128, 16}, 1);
  const auto b = small_integers<half>({16, 128}, 2);
  for (const int64_t start : {64, 24, 5}) {
    on_every_way([&](const Way& way) {
      check_elements<float>(run(way, along_mn, a, b, set<"first">(start)), [&](int64_t i) {
        double sum = 0;
        for (int64_t k = 0; k < 16; ++k) sum += at(a, (start + i / 32) * 16 + k) * at(b, k * 128 + start + i % 32);
        return sum;
      });
    });
    const std::string report = lowered_for(hopper, along_mn, set<"first">(start)).report;
    check_contains(report, {"uses wgmma"});
    CHECK(occurrences(report, "copies `a`") == (start % 8 != 0 ? 1 : 0));
    CHECK(occurrences(report, "copies `b`") == (start % 64 != 0 ? 1 : 0));
  }
}

TEST_CASE("a gemm accumulates into aligned columns of a fragment in place", "[ways]") {
  check_slices_of_sums<half>(8);
  check_slices_of_sums<half>(3);
  check_slices_of_sums<float8_e4m3>(0);
}

TEST_CASE("the matrices of a tile of rank 3 arrive by TMA and multiply in place", "[ways]") {
  const auto a = small_integers<half>({trips, 2, 64, 32}, 1);
  const auto b = small_integers<half>({trips, 2, 32, 16}, 2);
  on_every_way([&](const Way& way) {
    check_elements<float>(run(way, batched, a, b), [&](int64_t i) {
      double sum = 0;
      for (int64_t t = 0; t < trips * 64; ++t)
        sum += at(a, (t / 32 * 64 + i / 16) * 32 + t % 32) * at(b, (t ^ 32) * 16 + i % 16);
      return sum;
    });
  });
  const std::string report = lowered_for(hopper, batched).report;
  check_contains(report, {"uses wgmma"});
  CHECK(occurrences(report, "runs ahead by TMA") == 2);
  CHECK(occurrences(report, "gemm first") == 0);
}

TEST_CASE("a gemm reads a reshaped shared tile in place", "[ways]") {
  const auto q = small_integers<half>({4, 16, 32}, 1);
  const auto k = small_integers<half>({128, 32}, 2);
  for (const bool corners : {false, true}) {
    const auto held = [&](int64_t at) { return corners && at % 512 == 0 ? 3.0F : at / 512 == 2 ? 0.0F : float{q[at]}; };
    on_every_way([&](const Way& way) {
      Array<float> scores({64, 64});
      run(way, stacked_heads, q, k, scores, set<"corners">(corners));
      check_elements(scores, [&](int64_t at) {
        float sum = 0;
        for (int64_t i = 0; i < 32; ++i) sum += held(at / 64 * 32 + i) * k[(64 + at % 64) * 32 + i];
        return sum;
      });
    });
  }
  CHECK(occurrences(lower(specialize(stacked_heads), "cuda -arch=sm_90").report(), "viewed") == 0);
}

TEST_CASE("a depth of whole 16 bytes uses the tensor cores in place", "[ways]") {
  for (const Lowered& made :
       {checked_loop<half, false, true>(32, 32, 72), checked_loop<bfloat16, true, false>(32, 24, 8),
        checked_loop<int8_t, false, true>(16, 16, 48), checked_loop<float, false, true, true>(16, 16, 12),
        lowered_for(hopper, chained)}) {
    check_contains(made.report, {"uses mma.sync"});
    CHECK(occurrences(made.report, "gemm first") == 0);
  }
  const auto a = small_integers<half>({24, 24}, 1);
  on_every_way([&](const Way& way) {
    check_elements<float>(run(way, chained, a), [&](int64_t i) {
      double sum = 0;
      for (int64_t k = 0; k < 24; ++k) sum += product_element(a, a, i / 24 * 24 + k) * at(a, k * 24 + i % 24);
      return sum;
    });
  });
}

TEST_CASE("any other depth or row uses the tensor cores through padding", "[ways]") {
  check_contains(checked_loop<half, false, false>(64, 32, 20).report, {"from 20 to 32", "uses wgmma"});
  check_contains(checked_loop<half, true, false>(13, 21, 16).report, {"multiples of 16 bytes", "uses mma.sync"});
  check_contains(checked_loop<int8_t, true, false>(9, 7, 5).report, {"from 5 to 32", "uses mma.sync"});
  check_contains(checked_loop<double, true, true>(9, 7, 5).report, {"from 5 to 8", "uses mma.sync"});
}

TEST_CASE("an MN-major operand of 8 or 32 bits goes through registers into wgmma", "[ways]") {
  for (const Lowered& made :
       {checked_loop<float, false, false, true>(32, 64, 16), checked_loop<int8_t, false, false>(16, 128, 32, 256),
        checked_loop<float8_e4m3, false, false>(24, 64, 32)}) {
    check_contains(made.report, {"swaps its operands", "transposes `b` as it loads it into registers", "uses wgmma"});
    CHECK(occurrences(made.report, "gemm first") == 0);
  }
  check_contains(checked_loop<float, false, false, true>(16, 128, 8).report, {"loads `b` by 8 bytes"});
  const Lowered left = checked_loop<float, true, true, true>(64, 16, 16);
  check_contains(left.report, {"transposes `a` as it loads it into registers", "uses wgmma"});
  CHECK(occurrences(left.report, "swaps") + occurrences(left.report, "gemm first") == 0);
}

TEST_CASE("a computed B goes through registers into wgmma, however it is declared", "[ways]") {
  check_widened<Shared, bfloat16, true>();
  check_widened<Shared, half, false>();
  check_widened<Fragment, half, true>();
  check_widened<Shared, float8_e4m3, true>();
}

TEST_CASE("blocks share a multiprocessor as far as their tiles and registers allow") {
  const auto lowered = [](const PrimFunc& kernel, int64_t m, int64_t k, int64_t threads) {
    return lowered_for(hopper, kernel, set<"M">(m), set<"N">(m), set<"K">(k), set<"team">(threads));
  };
  const PrimFunc doubles = prim_func("doubles", looped<double, false, false>, {"A", "B", "C"});
  check_contains(lowered(doubles, 64, 16, 128).source, {"__launch_bounds__(256, 3)", "mma.sync"});
  const PrimFunc swapped = prim_func("swapped", looped<float, false, false, true>, {"A", "B", "C"});
  check_contains(lowered(swapped, 128, 32, 256).source, {"__launch_bounds__(256, 2)", "wgmma"});
  check_contains(lowered(swapped, 128, 64, 256).source, {"__launch_bounds__(384, 1)"});
}

TEST_CASE("a producer is one warp where a warpgroup would leave the assembler no room for wgmma") {
  check_contains(lowered_for(hopper, two_blocks).source, {"__launch_bounds__(288, 2)", "wgmma"});
}

TEST_CASE("a producer's cp.async of 8 bytes spills no addresses", "[nvrtc][.]") {
  const Executable built = compile(find_kernel("matmul"), hopper, set<"N">(4096), set<"K">(4100));
  check_contains(built.build_log(), {" 0 bytes spill stores"});
  check_contains(built.inspect_source("ptx"), {"cp.async.ca", "setmaxnreg"});
}
