// Which code a call gets when its rows or its tensors start between multiples of 16 bytes.
#include "../testing.hpp"
#include "tile/engine/lower_for_call.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

using detail::Variant;

constexpr Dyn<"M"> M;
constexpr Dyn<"N"> N;
constexpr Dyn<"K"> K;

TILE_KERNEL(any_product, Tensor<half, M, K> A, Tensor<half, N, K> B, Tensor<float, 1> Factor, Tensor<float, M, N> C) {
  for (auto [bx, by] : Kernel(ceildiv(N, 64), ceildiv(M, 64))) {
    Shared<half, 64, 64> a, b;
    Fragment<float, 64, 64> sums;
    clear(sums);
    for (auto k : Pipelined(ceildiv(K, 64), stages(2))) {
      copy(A(by * 64, k * 64), a);
      copy(B(bx * 64, k * 64), b);
      gemm(a, b, sums, transpose_b);
    }
    for (auto [i, j] : Parallel(64, 64)) sums(i, j) *= Factor(0);
    copy(sums, C(by * 64, bx * 64));
  }
}

TILE_KERNEL(doubled_rows, Tensor<half, M, N> X, Tensor<half, M, N> Y) {
  for (auto m : Kernel(M))
    for (auto j : Parallel(N)) Y(m, j) = 2 * X(m, j);
}

TILE_KERNEL(doubled_fixed_rows, Tensor<half, M, 100> X, Tensor<half, M, 100> Y) {
  for (auto m : Kernel(M))
    for (auto j : Parallel(100)) Y(m, j) = 2 * X(m, j);
}

Module lowered_for(const PrimFunc& kernel, const Arguments& arguments) {
  const detail::Function function = detail::ir_of(specialize(kernel));
  return lower_for_call(function, "cuda -arch=sm_90", bind_call(function, written_parameters(function), arguments));
}

detail::List<Variant> variants_of(const PrimFunc& kernel) { return variants_to_try(detail::ir_of(specialize(kernel))); }

}  // namespace

TEST_CASE("a kernel has only the variants that differ") {
  using Variants = detail::List<Variant>;
  CHECK(variants_of(doubled_fixed_rows) == Variants{Variant::Fast, Variant::General});
  CHECK(variants_of(doubled_rows) == Variants{Variant::Fast, Variant::AnyRows, Variant::General});
  CHECK(variants_of(any_product) ==
        Variants{Variant::Fast, Variant::AlignedOperands, Variant::WordOperands, Variant::AnyRows, Variant::General});
}

TEST_CASE("an odd extent slows only the tensors whose rows have it", "[ways]") {
  struct Case {
    int64_t columns;
    int64_t depth;
    Variant variant;
    const char* load;
  };
  for (const Case& one :
       {Case{72, 136, Variant::Fast, "runs ahead by TMA"}, Case{71, 136, Variant::AlignedOperands, "runs ahead by TMA"},
        Case{72, 134, Variant::WordOperands, "runs ahead by cp.async of 4 bytes"},
        Case{71, 133, Variant::AnyRows, "its rows are not aligned to 4 bytes"}}) {
    INFO(one.columns << " columns and a depth of " << one.depth);
    const auto a = small_integers<half>({70, one.depth}, 1);
    const auto b = small_integers<half>({one.columns, one.depth}, 2);
    // Only one element of it is read, so it may start anywhere.
    const auto factors = counting<float>({2}, 2);
    const View factor(factors.data() + 1, DType::Float, {1});
    Array<float> c({70, one.columns});
    const Module lowered = lowered_for(any_product, Arguments::of(a, b, factor, c));
    CHECK(detail::ir_of(lowered).variant == one.variant);
    check_contains(lowered.report(), {one.load});
    on_every_way([&](const Way& way) {
      c = filled<float>({70, one.columns}, -1);
      run(way, any_product, a, b, factor, c);
      check_elements(c, [&](int64_t i) { return 3 * product_element(a, b, i); });
    });
  }
}

TEST_CASE("dynamic rows of an odd length keep their vectors, unless the tensor itself is unaligned", "[ways]") {
  constexpr int64_t width = 1021;
  const auto all = array_of<half>({3 * width + 1}, [](int64_t i) { return i % 1000; });
  for (const int64_t start : {0, 1}) {
    const View x(all.data() + start, DType::Half, {3, width});
    Array<half> y({3, width});
    const std::string report = lowered_for(doubled_rows, Arguments::of(x, y)).report();
    CHECK(occurrences(report, "loads `X` by 16 bytes") == 1 - start);
    on_every_way([&](const Way& way) {
      y = filled<half>({3, width}, -1);
      run(way, doubled_rows, x, y);
      check_elements(y, [&](int64_t i) { return 2 * ((i + start) % 1000); });
    });
  }
}
