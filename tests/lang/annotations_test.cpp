// What each annotation does, and how it is refused.
#include "misuse.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Dyn<"N"> N;
constexpr Const<"blocks"> blocks;
constexpr Const<"safe", float> safe{-2};

template <SwizzleOrder order, bool enable>
void numbered(Tensor<int32_t, 1> Next, Tensor<int32_t, M, N> Turns) {
  for (auto [x, y] : Kernel(N, M, threads(1))) {
    use_swizzle(2, order, enable);
    Turns(y, x) = atomic_add(Next(0), 1);
  }
}

/// The simulator runs blocks in the order of their numbers.
template <SwizzleOrder order, bool enable>
std::vector<int32_t> turns_of() {
  std::vector<int32_t> turns(9);
  simulate(prim_func("numbered", numbered<order, enable>, {"Next", "Turns"}), "cuda", Array<int32_t>({1}),
           View(turns.data(), {3, 3}));
  return turns;
}

enum Arrangement : uint8_t { Swizzled, Padded, OddlyPadded, Skewed };

template <Arrangement arrangement>
void laid_out(Tensor<half, 64, 64> A, Output<float, 64, 64> C, Output<half, 64, 32> Last) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 32> a{"a"};
    Fragment<float, 64, 64> acc;
    if constexpr (arrangement == Swizzled) annotate_layout(a, swizzled_layout(32));
    if constexpr (arrangement == Padded) annotate_layout(a, padded_layout(8));
    if constexpr (arrangement == OddlyPadded) annotate_layout(a, padded_layout(1));
    if constexpr (arrangement == Skewed)
      annotate_layout(a, shared_layout([](Index i, Index j) { return i * 48 + (i + j) % 32; }));
    clear(acc);
    for (auto k : Pipelined(2)) {
      copy(A(0, k * 32), a);
      gemm(a, a, acc, transpose_b);
      copy(a, Last);
    }
    copy(acc, C);
  }
}

template <Arrangement arrangement>
void check_layout(const std::string& in_report) {
  INFO("arrangement " << int{arrangement});
  const auto a = small_integers<half>({64, 64}, 1);
  const PrimFunc kernel = prim_func("laid_out", laid_out<arrangement>, {"A", "C", "Last"});
  check_contains(lower(kernel, "cuda").report(), {in_report});
  on_every_way([&](const Way& way) {
    const Outputs results = run(way, kernel, a);
    check_elements(results.get<float>(0), [&](int64_t i) { return product_element(a, a, i); });
    check_elements(results.get<half>(1), [&](int64_t i) { return a[i / 32 * 64 + 32 + i % 32]; });
  });
}

template <bool may_alias>
void shifts_rows(Tensor<float, 5, 64> From, Tensor<float, 5, 64> To) {
  if constexpr (may_alias) annotate_restrict_buffers(From, To);
  for (auto block : Kernel(1)) {
    Shared<float, 64> row;
    for (auto k : Pipelined(5, stages(3))) {
      copy(From(k, All), row);
      for (auto i : Parallel(64)) To(k, i) = row(i) + 1;
    }
  }
}

}  // namespace

TEST_CASE("use_swizzle orders the blocks in panels") {
  CHECK(turns_of<SwizzleOrder::Row, true>() == std::vector{0, 2, 4, 1, 3, 5, 6, 7, 8});
  CHECK(turns_of<SwizzleOrder::Column, true>() == std::vector{0, 1, 6, 2, 3, 7, 4, 5, 8});
  CHECK(turns_of<SwizzleOrder::Row, false>() == std::vector{0, 1, 2, 3, 4, 5, 6, 7, 8});
  check_contains(misuse([](const Row&) { use_swizzle(0); }), {"panel size must be from 1"});
}

TEST_CASE("a swizzled grid of dynamic extents runs every block once", "[ways]") {
  const PrimFunc kernel = prim_func("numbered", numbered<SwizzleOrder::Row, true>, {"Next", "Turns"});
  on_every_way([&](const Way& way) {
    auto turns = filled<int32_t>({7, 5}, -1);
    run(way, kernel, Array<int32_t>({1}), turns);
    std::sort(turns.begin(), turns.end());
    check_elements(turns, [](int64_t i) { return i; });
  });
}

TEST_CASE("a shared layout places the elements, and leaves the result", "[ways][nvrtc]") {
  check_layout<Swizzled>("[16: axis2*1, 64: axis1*1, 2: axis2*16, 2: axis0*1] swizzle 32");
  check_layout<Padded>("offsets [40: axis2*1");
  check_layout<OddlyPadded>("half[2112]");
  check_layout<Skewed>("half[3056]");
}

TILE_KERNEL(owned, Tensor<float, 16, 8> X, Output<float, 16, 8> Y, Output<float, 16> Sums) {
  for (auto block : Kernel(1, threads(64))) {
    Fragment<float, 16, 8> f{"f"};
    annotate_layout(f, fragment_layout([](Index i, Index j) { return std::pair(i + j / 4 * 16, j % 4); }));
    copy(X, f);
    for (auto [i, j] : Parallel(16, 8)) f(i, j) *= 2;
    reduce_sum<1>(f, Sums);
    copy(f, Y);
  }
}

TEST_CASE("a fragment layout gives the elements to its threads, and leaves the result", "[ways][nvrtc]") {
  check_contains(lower(owned, "cuda").report(), {"threads [16: axis0*1, 2: axis1*4, 2: same]"});
  on_every_way([](const Way& way) {
    const Outputs results = run(way, owned, counting<float>({16, 8}));
    check_elements(results.get<float>(0), [](int64_t i) { return 2 * i; });
    check_elements(results.get<float>(1), [](int64_t i) { return 128 * i + 56; });
  });
}

TEST_CASE("a layout that is not one-to-one or does not fit is an error") {
  const auto shared = [](auto layout) { annotate_layout(Shared<float, 4, 6>("s"), layout); };
  const auto fragment = [](auto owner) { annotate_layout(Fragment<float, 4, 6>("f"), fragment_layout(owner)); };
  using Shares = decltype(shared);
  using Owns = decltype(fragment);
  check_contains(misuse([](const Row&) { Shares()(shared_layout([](Index i, Index j) { return i * 5 + j; })); }),
                 {line(-5), "`s` is not one-to-one: (0, 5) and (1, 0)"});
  check_contains(misuse([](const Row&) { Shares()(shared_layout([](Index i, Index j) { return j * 4 - i; })); }),
                 {"puts (1, 0) at -1"});
  check_contains(
      misuse([](const Row& x) { Shares()(shared_layout([&](Index i, Index j) { return cast<int64_t>(x(i + j)); })); }),
      {"only its indices and constants"});
  check_contains(misuse([](const Row&) { Shares()(swizzled_layout(64)); }), {"does not fit the shape of `s` [4, 6]"});
  check_contains(misuse([](const Row&) { Shares()(padded_layout(-1)); }), {"a padding must be from 0"});
  check_contains(misuse([](const Row&) { Owns()([](Index i, Index j) { return std::pair(i, j / 2); }); }),
                 {"`f` is not one-to-one"});
  check_contains(misuse([](const Row&) { Owns()([](Index i, Index j) { return std::pair(i * 100, j); }); }),
                 {"does not fit the shape of `f` [4, 6] on 128 threads", "with no gaps"});
  check_contains(misuse([](const Row&) { Owns()([](Index i, Index j) { return std::pair(j, i); }); }),
                 {"It uses 6 threads; use a number that divides 128"});
  const auto straddling = [](Tensor<float, 4> /*x*/) {
    for (auto block : Kernel(1, threads(96))) {
      const Fragment<float, 16, 6> f;
      annotate_layout(f, fragment_layout([](Index i, Index j) { return std::pair(i * 6 + j, 0); }));
    }
  };
  check_contains(error_of([&] { compile_kernel_source(prim_func("straddling", +straddling, {"X"}), "c"); }),
                 {"A run of 6 threads along one index straddles two warps"});
  const auto twice = [](const Row&) {
    const Shared<float, 4, 8> s;
    for (const int padding : {4, 8}) annotate_layout(s, padded_layout(padding));
  };
  check_contains(misuse(twice), {line(-2), "has a layout already"});
}

TILE_KERNEL(safely, Tensor<half, M, 16> X, Tensor<int32_t, 1> Cell, Output<float, 7, 8, 16> Y) {
  annotate_safe_value(X, safe);
  annotate_safe_value(Cell, 77);
  for (auto block : Kernel(1)) {
    Shared<half, 4, 16> staged;
    Fragment<half, 8, 16> held;
    for (auto [i, j] : Parallel(8, 16)) Y(0, i, j) = X(i, j);
    for (auto k : Pipelined(2)) {
      copy(X(k * 4, 0), staged);
      copy(staged, Y(1, Slice(k * 4, 4), All));
    }
    copy(X(0, 0), held);
    copy(held, Y(2, All, All));
    atomic_add(Y(3, All, All), X(Slice(0, 8), All));
    copy(window<0>(X, 0, 100)(Slice(0, 8), All), Y(4, All, All));
    copy(reshape<M * 16>(X)(Slice(0, 128)), reshape<128>(Y(5, All, All)));
    reduce_min<0>(X(Slice(6, 2), All), Y(6, 0, All));
    cumsum<0>(X(Slice(6, 2), All), Y(6, Slice(1, 2), All));
    copy(X(Slice(6, 1), All), Y(6, Slice(3, 1), All), pad(5));
    Y(6, 4, 0) = atomic_add(Cell(1), 1);
  }
}

TEST_CASE("every read outside a tensor gives its safe value, unless a copy has a pad", "[ways][nvrtc]") {
  on_every_way([](const Way& way) {
    auto y = filled<float>({7, 8, 16}, 0);
    run(way, safely, counting<half>({5, 16}, 1), Array<int32_t>({1}), y);
    check_elements(y, [](int64_t i) -> int64_t {
      if (i < 6 * 128) return i % 128 < 80 ? i % 128 + 1 : -2;
      return i % 128 == 64 ? 77 : std::array{-2, -2, -4, 5, 0, 0, 0, 0}[i % 128 / 16];
    });
  });
  check_contains(misuse([](const Row& x) { annotate_safe_value(x, x(0)); }), {line(0), "computed before the launch"});
  const auto twice = [](const Row& x) {
    for (const int value : {1, 2}) annotate_safe_value(x, value);
  };
  check_contains(misuse(twice), {line(-2), "another safe value"});
}

TILE_KERNEL(crowded, Tensor<float, 64, 256> X) {
  for (auto block : Kernel(1, threads(256))) {
    annotate_min_blocks_per_sm(blocks);
    Fragment<float, 64, 256> x{"x"};
    copy(X, x);
    const auto total = reduce_sum(x);
    for (auto [i, j] : Parallel(64, 256)) X(i, j) = x(i, j) / total;
  }
}

TEST_CASE("annotate_min_blocks_per_sm is the second launch bound, and limits the fragments") {
  check_contains(compile_kernel_source(crowded, "cuda", blocks = 3), {"__launch_bounds__(256, 3)"});
  check_contains(error_of([] { specialize(crowded, blocks = 0); }), {"must be from 1 to 8, but is 0"});
  check_contains(error_of([] { compile_kernel_source(crowded, "cuda", blocks = 8); }),
                 {"needs 16", "registers", "a block has 8192", "`x` from " + line_of(crowded, "Fragment<")});
}

TEST_CASE("annotate_min_blocks_per_sm limits the registers that ptxas uses", "[nvrtc][.]") {
  const auto registers = [](int count) {
    const std::string log = compile(crowded, "cuda -arch=sm_90", blocks = count).build_log();
    return std::stoi(log.substr(log.find("Used ") + 5));
  };
  CHECK(registers(1) > 64);
  CHECK(registers(3) <= 65536 / (3 * 256));
}

TEST_CASE("no copy runs ahead of a store through a tensor that may alias its source", "[ways][nvrtc]") {
  const PrimFunc apart = prim_func("apart", shifts_rows<false>, {"From", "To"});
  const PrimFunc aliased = prim_func("aliased", shifts_rows<true>, {"From", "To"});
  check_contains(compile_kernel_source(apart, "cuda"), {"__restrict__ From", "cp.async"});
  CHECK(occurrences(compile_kernel_source(aliased, "cuda"), "__restrict__") == 0);
  on_every_way([&](const Way& way) {
    Array<float> memory({6, 64});
    run(way, aliased, View(memory.data(), {5, 64}), View(memory.data() + 64, {5, 64}));
    check_elements(memory, [](int64_t i) { return i / 64; });
  });
}

TEST_CASE("a hit ratio is from 0 to 1, for one tensor of a launch") {
  check_contains(misuse([](const Row& x) { annotate_l2_hit_ratio(x, -0.1); }), {line(0), "from 0 to 1"});
  check_contains(misuse([](const Row& x) { annotate_l2_hit_ratio(x, 1.5); }), {line(0), "from 0 to 1"});
  const auto twice = [](const Row& x) {
    for (const double ratio : {0.5, 1.0}) annotate_l2_hit_ratio(x, ratio);
  };
  check_contains(error_of([&] { lower(kernel_of(twice), "cuda"); }), {line(-2), "only one tensor in L2"});
}
