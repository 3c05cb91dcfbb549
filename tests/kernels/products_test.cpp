// The library's products of plain tensors. Small integers make every sum exact, so a product has one right value.
#include <tile/kernels.hpp>

#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Dyn<"count"> count;
constexpr Const<"N"> N;
constexpr Const<"K"> K;

kernels::GemmTiles small() { return {.rows = 64, .columns = 32, .step = 32, .warps = 4}; }

template <class A, class B, class C>
void typed(Tensor<A, M, K> X, Tensor<B, N, K> W, Tensor<C, M, N> Y) {
  kernels::linear(X, W, Y, small());
}

template <class A, class B, class C>
void check_types() {
  const auto x = small_integers<A>({5, 48}, 1);
  const auto w = small_integers<B>({40, 48}, 2);
  const auto wide = [](const auto& matrix) {
    return array_of<double>(matrix.shape(), [&](int64_t i) { return static_cast<double>(matrix[i]); });
  };
  const Array<double> a = wide(x);
  const Array<double> b = wide(w);
  on_every_way([&](const Way& way) {
    auto y = filled<C>({5, 40}, 99);
    run(way, prim_func("typed", typed<A, B, C>, {"X", "W", "Y"}), x, w, y);
    check_elements(y, [&](int64_t i) { return product_element(a, b, i); });
  });
}

// Neither prologue keeps the zeros past the end of K.
TILE_KERNEL(library_fused, Tensor<half, K, M> X, Tensor<half, N, K> W, Tensor<float, M, N> Y) {
  using namespace kernels;
  linear(with_prologue(transposed(X), [](Index m, Index k, auto x) { return x + m % 2 - k % 3; }),
         with_prologue(W, [](Index, Index, auto w) { return w + 1; }),
         with_epilogue(Y, [&](Index m, Index n, Value<float> sum) { return Y(m, n) * 2 + sum + n; }), small());
}

// Places of rows past the end would read as 0.
TILE_KERNEL(library_scattered, Tensor<bfloat16, M, K> X, Tensor<bfloat16, N, K> A, Tensor<bfloat16, N, K> B,
            Tensor<int32_t, M> Places, Tensor<float, M, N> Y, Tensor<float, M, N> Z) {
  const auto into = [&](const auto& target) {
    return [&](Index m, Index n, Value<float> a, Value<float> b) { target(Places(m), n % N) = a - 2 * b; };
  };
  kernels::linear(X, std::tuple(A, B), into(Y), small());
  kernels::gemv(X, std::tuple(A, B), into(Z));
}

TILE_KERNEL(library_twice, Tensor<bfloat16, M, K> X, Tensor<bfloat16, K, K> W, Tensor<bfloat16, M, K> H,
            Tensor<float, M, K> Y) {
  kernels::linear(X, W, H);
  kernels::linear(H, W, Y);
}

TILE_KERNEL(library_batches, Tensor<half, M, K> X, Tensor<half, count, K, N> W, Tensor<float, count, M, N> Y) {
  using namespace kernels;
  const auto results = [&](Index b) {
    return with_epilogue(Y(b, All, All), [b](Index, Index, auto sum) { return sum + b; });
  };
  batched_linear(
      count, X, [&](Index b) { return transposed(W(b, All, All)); }, results, small());
}

TILE_KERNEL(library_normed, Tensor<float, M, K> X, Tensor<float, K> G, Tensor<bfloat16, N, K> W,
            Tensor<float, M, N> Y) {
  kernels::gemv(kernels::rms_normalized(X, G, 0.25F), W, Y);
}

constexpr Const<"experts"> experts;
constexpr Const<"top"> top;

TILE_KERNEL(library_routing, Tensor<float, M, experts> Logits, Tensor<int32_t, M, top> Chosen,
            Tensor<float, M, top> Own, Tensor<float, M, top> Overall) {
  kernels::choose_experts(Logits, Chosen, Own);
  kernels::choose_experts(Logits, Chosen, Overall, kernels::RouterSoftmax::OfAll);
}

TILE_KERNEL(library_experts, Tensor<bfloat16, M, K> X, Tensor<int32_t, M, top> Chosen, Tensor<float, M, top> Shares,
            Tensor<bfloat16, experts, N, K> A, Tensor<bfloat16, experts, N, K> B, Tensor<float, M, N> Y,
            Tensor<int32_t, M * top> TokenOf, Workspace<int32_t, experts + 1> Starts, Workspace<int32_t, M, top> SlotOf,
            Workspace<float, M * top, N> Results, kernels::GroupTable<M * top, experts> Table) {
  using namespace kernels;
  sort_by_expert(Chosen, Starts, TokenOf, SlotOf);
  grouped_linear(gathered(X, TokenOf), std::tuple(A, B), Starts,
                 with_epilogue(Results, [&](Index slot, Index, auto a, auto b) { return a - b + TokenOf(slot); }),
                 Table);
  combine_experts(Results, SlotOf, Shares, Y);
}

}  // namespace

TEST_CASE("linear takes every kind of element", "[ways]") {
  check_types<float, bfloat16, float>();
  check_types<double, double, double>();
  check_types<int8_t, int8_t, int32_t>();
  check_types<float8_e4m3, float8_e5m2, half>();
  check_types<half, int8_t, float>();
}

TEST_CASE("linear runs prologues inside K only, and an epilogue in place", "[ways]") {
  const auto x = small_integers<half>({40, 72}, 1);
  const auto w = small_integers<half>({36, 40}, 2);
  const auto a = array_of<double>(
      {72, 40}, [&](int64_t i) { return x[i % 40 * 72 + i / 40] + static_cast<double>(i / 40 % 2 - i % 40 % 3); });
  const auto b = array_of<double>({36, 40}, [&](int64_t i) { return w[i] + 1.0; });
  on_every_way([&](const Way& way) {
    auto y = counting<float>({72, 36});
    run(way, library_fused, x, w, y);
    check_elements(y, [&](int64_t i) { return product_element(a, b, i) + static_cast<double>(2 * i + i % 36); });
  });
}

TEST_CASE("a lambda that stores gets each pair of sums once, and none from outside", "[ways]") {
  for (const int depth : {24, 2100}) {
    const auto x = small_integers<bfloat16>({3, depth}, 1);
    const auto a = small_integers<bfloat16>({18, depth}, 2);
    const auto b = small_integers<bfloat16>({18, depth}, 3);
    const auto expected = [&](int64_t i) {
      return product_element(x, a, (i + 36) % 54) - 2 * product_element(x, b, (i + 36) % 54);
    };
    on_every_way([&](const Way& way) {
      auto y = filled<float>({3, 18}, NAN);
      auto z = filled<float>({3, 18}, NAN);
      run(way, library_scattered, x, a, b, std::vector<int32_t>{1, 2, 0}, y, z);
      check_elements(y, expected);
      check_elements(z, expected);
    });
  }
}

TEST_CASE("two products in one kernel share the compiler's choice") {
  const auto x = small_integers<bfloat16>({3, 16}, 1);
  const auto w = small_integers<bfloat16>({16, 16}, 2);
  Array<bfloat16> h({3, 16});
  Array<float> y({3, 16});
  CHECK(occurrences(library_twice.script(), "choose ") == 1);
  jit(library_twice)(x, w, h, y);
  check_elements(h, [&](int64_t i) { return product_element(x, w, i); });
  check_elements(y, [&](int64_t i) { return product_element(h, w, i); });
}

TEST_CASE("a batch takes one matrix for all, and lambdas", "[ways]") {
  const auto x = small_integers<half>({5, 24}, 1);
  const auto w = small_integers<half>({3, 24, 8}, 2);
  on_every_way([&](const Way& way) {
    auto y = filled<float>({3, 5, 8}, NAN);
    run(way, library_batches, x, w, y);
    check_elements(y, [&](int64_t i) {
      const int64_t b = i / 40;
      auto sum = static_cast<double>(b);
      for (int k = 0; k < 24; ++k) sum += double{x[i / 8 % 5 * 24 + k]} * w[(b * 24 + k) * 8 + i % 8];
      return sum;
    });
  });
}

TEST_CASE("gemv normalises its rows", "[ways]") {
  const auto x = normal<float>({2, 576}, 1);
  const auto g = normal<float>({576}, 2);
  const auto w = normal<bfloat16>({19, 576}, 3);
  on_every_way([&](const Way& way) {
    auto y = filled<float>({2, 19}, NAN);
    run(way, library_normed, x, g, w, y);
    const auto expected = [&](int64_t i) {
      double sum = 0;
      for (int k = 0; k < 576; ++k) sum += double{x[i / 19 * 576 + k]} * g[k] * w[i % 19 * 576 + k];
      return sum / std::sqrt(product_element(x, x, i / 19 * 3) / 576 + 0.25);
    };
    check_elements(y, expected, 1e-5, 1e-4);
  });
}

TEST_CASE("a router's choices are distinct and in order, also among equal and masked logits", "[ways]") {
  constexpr float masked = -INFINITY;
  const std::vector<float> logits{0, 3, 1, 2, 7, 7, 7, 7, masked, masked, 5, masked, 1, 0, 0, 1, 4, 3, 2, 1};
  const std::vector<int32_t> best{1, 3, 0, 1, 2, 0, 0, 3, 0, 1};
  const auto weight = [&](int64_t row, int64_t e) { return std::exp(double{logits[row * 4 + e]}); };
  on_every_way([&](const Way& way) {
    auto chosen = filled<int32_t>({5, 2}, -1);
    auto own = filled<float>({5, 2}, NAN);
    auto overall = filled<float>({5, 2}, NAN);
    run(way, library_routing, View(logits.data(), {5, 4}), chosen, own, overall);
    check_elements(chosen, [&](int64_t i) { return best[i]; });
    check_elements(
        own, [&](int64_t i) { return weight(i / 2, best[i]) / (weight(i / 2, best[i]) + weight(i / 2, best[i ^ 1])); },
        1e-5);
    check_elements(
        overall,
        [&](int64_t i) {
          return weight(i / 2, best[i]) / (weight(i / 2, 0) + weight(i / 2, 1) + weight(i / 2, 2) + weight(i / 2, 3));
        },
        1e-5);
  });
}

TEST_CASE("a layer of experts is right with an idle expert, and choices that are none", "[ways]") {
  constexpr int tokens = 23;
  const auto x = small_integers<bfloat16>({tokens, 24}, 1);
  const auto a = small_integers<bfloat16>({4 * 8, 24}, 2);
  const auto b = small_integers<bfloat16>({4 * 8, 24}, 3);
  const auto shares = small_integers<float>({tokens, 2}, 4);
  const auto chosen = array_of<int32_t>({tokens, 2}, [](int64_t i) {
    return i % 2 == 0 ? 2 : std::array{0, 3, -1, 4, 3}[i % 5];
  });
  on_every_way([&](const Way& way) {
    auto y = filled<float>({tokens, 8}, NAN);
    auto token_of = filled<int32_t>({tokens * 2}, -1);
    run(way, library_experts, x, chosen, shares, View(a.data(), {4, 8, 24}), View(b.data(), {4, 8, 24}), y, token_of,
        set<"grouped_rows">(16));
    CHECK(std::vector(token_of.begin(), token_of.begin() + 7) == std::vector{2, 7, 12, 17, 22, 0, 1});
    check_elements(y, [&](int64_t i) {
      const int64_t token = i / 8;
      double sum = 0;
      for (const int64_t choice : {2 * token, 2 * token + 1}) {
        const int64_t at = token * 32 + chosen[choice] * 8 + i % 8;
        if (chosen[choice] >= 0 && chosen[choice] < 4)
          sum += shares[choice] * (product_element(x, a, at) - product_element(x, b, at) + static_cast<double>(token));
      }
      return sum;
    });
  });
}

TEST_CASE("shapes that disagree are refused at the caller's line") {
  const PrimFunc kernel =
      prim_func("mismatch",
                +[](Tensor<half, M, K> X, Tensor<half, N, K + 1> W, Tensor<half, M, N> Y) { kernels::linear(X, W, Y); },
                {"X", "W", "Y"});
  check_contains(error_of([&] { specialize(kernel, N = 8, K = 8); }),
                 {line_of(kernel, "kernels::linear"), "the same K"});
}
