// split_reduction and uneven_tiles change speed only. Small integers make every order of sums give the same result.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Dyn<"K"> K;
constexpr Const<"BM"> BM{16};
constexpr Const<"parts"> parts{3};
constexpr Const<"fault"> fault{0};

const Target hopper("cuda -arch=sm_90");

template <class... Args>
std::string report_for(const Target& target, const PrimFunc& kernel, const Args&... args) {
  return lower(specialize(kernel, args...), target).report();
}

// The sums start from a bias, and the epilogue is not linear.
TILE_KERNEL(split_product, Tensor<half, M, K> A, Tensor<half, 64, K> B, Tensor<float, 64> bias,
            Tensor<float, M, 64> C) {
  for (auto block : Kernel(sm_count())) {
    for (auto [row, column] : Persistent(ceildiv(M, BM), 1)) {
      Shared<half, BM, 16> a;
      Shared<half, 64, 16> b;
      Fragment<float, BM, 64> acc;
      for (auto [i, j] : Parallel(BM, 64)) acc(i, j) = bias(j);
      for (auto k : Pipelined(ceildiv(K, 16), stages(3), split_reduction(parts))) {
        copy(A(row * BM, k * 16), a);
        copy(B(0, k * 16), b);
        gemm(a, b, acc, transpose_b);
      }
      for (auto [i, j] : Parallel(BM, 64)) C(row * BM + i, j) = max(acc(i, j), 0.0f);
    }
  }
}

// Two sums without a gemm, in fragments that are padded and replicated. Each `fault` forbids the split.
TILE_KERNEL(split_sums, Tensor<int32_t, M, 5, 7> X, Tensor<int32_t, 5, 7> Y, Tensor<int32_t, 5> Z) {
  for (auto block : Kernel(1, threads(64))) {
    Fragment<int32_t, 5, 7> x;
    Fragment<int32_t, 5, 7> sum{"sum"};
    Fragment<int32_t, 5> rows;
    clear(sum);
    fill(rows, 100);
    If(fault == 1, [&] { copy(Y, sum); });
    for (auto k : Serial(1, M, split_reduction(parts))) {
      If(fault == 2 && k == 3, [] { Break(); });
      copy(X(k, All, All), x);
      for (auto [i, j] : Parallel(5, 7)) sum(i, j) -= x(i, j);
      If(fault == 3, [&] {
        for (auto [i, j] : Parallel(5, 7)) sum(i, j) += sum(i, j);
      });
      reduce_sum<1>(x, rows, accumulate);
    }
    If(fault == 4 && M > 1, [&] { copy(x, sum); });
    copy(sum, Y);
    copy(rows, Z);
  }
}

TILE_KERNEL(uneven_triangle, Tensor<int32_t, M, 3> Y) {
  for (auto block : Kernel(sm_count(), threads(32))) {
    for (auto [row, column] : Persistent(M, 3, group(2), uneven_tiles)) {
      Var<int32_t> total = column;
      for (auto k : Serial(row + 1)) total += k;
      Y(row, column) = total;
    }
  }
}

}  // namespace

TEST_CASE("a split product is right with more parts than iterations, and with uneven shares", "[ways]") {
  const auto bias = small_integers<float>({64}, 3);
  for (const auto& [rows, depth, count] : {std::array{16, 112, 3}, {64, 32, 3}, {8, 136, 8}}) {
    INFO(rows << " rows in a tile, " << depth << " deep, in " << count << " parts");
    const auto a = small_integers<half>({rows + 3, depth}, 1);
    const auto b = small_integers<half>({64, depth}, 2);
    on_every_way([&, rows = rows, count = count](const Way& way) {
      auto c = filled<float>({rows + 3, 64}, NAN);
      run(way, split_product, a, b, bias, c, BM = rows, parts = count);
      check_elements(c, [&](int64_t i) { return std::max(product_element(a, b, i) + bias[i % 64], 0.0); });
    });
  }
}

TEST_CASE("sums are right whether their loop is split or must stay whole", "[ways]") {
  const auto x = small_integers<int32_t>({8, 5, 7}, 1);
  for (const int kind : {0, 1, 2, 3, 4}) {
    INFO("fault " << kind);
    std::vector<int> sums(35, kind == 1 ? 9 : 0);
    std::vector<int> rows(5, 100);
    for (int64_t i = 35; i < (kind == 2 ? 3 : 8) * 35; ++i) {
      sums[i % 35] = kind == 4 ? x[i] : (sums[i % 35] - x[i]) * (kind == 3 ? 2 : 1);
      rows[i % 35 / 7] += x[i];
    }
    on_every_way([&](const Way& way) {
      auto y = filled<int32_t>({5, 7}, 9);
      auto z = filled<int32_t>({5}, 9);
      run(way, split_sums, x, y, z, fault = kind);
      check_elements(y, [&](int64_t i) { return sums[i]; });
      check_elements(z, [&](int64_t i) { return rows[i]; });
    });
  }
}

TEST_CASE("the report says whether a loop is split, and why not") {
  check_contains(report_for(hopper, split_product),
                 {"a cluster of 3 blocks shares the loop", "gemm swaps its operands, since 16 rows", "uses wgmma"});
  check_contains(report_for(hopper, split_sums), {"a cluster of 3 blocks shares the loop"});
  check_contains(report_for("cuda -arch=sm_80", split_sums), {"not split, because sm_80 has no clusters"});
  check_contains(report_for(hopper, split_sums, fault = 1), {"not split, because the launch writes `Y`"});
  check_contains(report_for(hopper, split_sums, fault = 2), {"not split, because the loop may end early"});
  check_contains(report_for(hopper, split_sums, fault = 3), {"not split, because `sum` outlives an iteration"});
  check_contains(report_for(hopper, split_sums, fault = 4), {"outlives an iteration"});
  check_contains(error_of([] { specialize(split_sums, parts = 9); }), {"parts must be from 1 to 8"});
}

TEST_CASE("uneven tiles get a block each", "[ways]") {
  check_contains(report_for(hopper, uneven_triangle), {"each tile has a block of its own"});
  on_every_way([&](const Way& way) {
    auto y = filled<int32_t>({7, 3}, -1);
    run(way, uneven_triangle, y);
    check_elements(y, [](int64_t i) { return i / 3 * (i / 3 + 1) / 2 + i % 3; });
  });
}

TEST_CASE("a loop has only as many parts as the first block has room for", "[ways]") {
  const auto a = small_integers<half>({260, 80}, 1);
  const auto b = small_integers<half>({64, 80}, 2);
  const auto bias = small_integers<float>({64}, 3);
  on_every_way([&](const Way& way) {
    auto c = filled<float>({260, 64}, NAN);
    run(way, split_product, a, b, bias, c, BM = 256, parts = 8);
    check_elements(c, [&](int64_t i) { return std::max(product_element(a, b, i) + bias[i % 64], 0.0); });
  });
  check_contains(report_for(hopper, split_product, BM = 256, parts = 8), {"a cluster of 4 blocks", "no room for more"});
}
