// On a CPU, work on the rows of a tile that fall outside the result is left out, unless some other row needs it.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr int64_t tile_rows = 64;

enum class Ending : uint8_t { Stored, Added, RowMaximum, ColumnMaximum, NextRow, SecondResult };

/// A scale for each step along K keeps the product from taking over the loops around it.
template <Ending ending>
void body(const Tensor<float, M, 64>& x, const Tensor<float, 32, 64>& w, const Tensor<float, M, 32>& y,
          const Tensor<float, tile_rows, 32>& all) {
  for (auto block : Kernel(ceildiv(M, tile_rows))) {
    Shared<float, tile_rows, 32> left;
    Shared<float, 32, 32> right;
    Fragment<float, tile_rows, 32> part, sums;
    Fragment<float, tile_rows> of_row;
    Fragment<float, 32> of_column;
    clear(sums);
    for (auto k : Serial(2)) {
      copy(x(block * tile_rows, k * 32), left, pad(5));
      copy(w(0, k * 32), right);
      gemm(left, right, part, transpose_b, clear_accum);
      for (auto [i, j] : Parallel(tile_rows, 32)) sums(i, j) += part(i, j) * w(j, k);
    }
    if (ending == Ending::RowMaximum) reduce_max<1>(sums, of_row);
    if (ending == Ending::ColumnMaximum) reduce_max<0>(sums, of_column);
    if (ending == Ending::SecondResult) If(block == 0, [&] { copy(sums, all); });
    for (auto [i, j] : Parallel(tile_rows, 32)) {
      const Index row = block * tile_rows + i;
      if (ending == Ending::Stored || ending == Ending::SecondResult) y(row, j) = sums(i, j);
      if (ending == Ending::Added) atomic_add(y(row, j), sums(i, j));
      if (ending == Ending::RowMaximum) y(row, j) = of_row(i);
      if (ending == Ending::ColumnMaximum) y(row, j) = of_column(j);
      if (ending == Ending::NextRow) y(row, j) = sums((i + 1) % tile_rows, j);
    }
  }
}

template <Ending ending>
void scaled_product(Tensor<float, M, 64> X, Tensor<float, 32, 64> W, Tensor<float, M, 32> Y,
                    Tensor<float, tile_rows, 32> Whole) {
  body<ending>(X, W, Y, Whole);
}

// The macro's own names must not hide a helper's.
TILE_KERNEL(through_body, Tensor<float, M, 64> X, Tensor<float, 32, 64> W, Tensor<float, M, 32> Y,
            Tensor<float, tile_rows, 32> Whole) {
  body<Ending::Stored>(X, W, Y, Whole);
}

TILE_KERNEL(unused_product, Tensor<float, 32, 32> X, Tensor<float, 32, 32> Ones, Tensor<float, M> Few) {
  for (auto block : Kernel(1)) {
    Shared<float, 32, 32> x;
    Fragment<float, 32, 32> unused;
    copy(X, x);
    gemm(x, x, unused, clear_accum);
    fill(Ones, 1);
    for (auto i : Parallel(32)) Few(i) = 2;
  }
}

template <Ending ending>
PrimFunc kernel_with() {
  return prim_func("scaled", scaled_product<ending>, {"X", "W", "Y", "Whole"});
}

void check_rows(const PrimFunc& kernel, bool skips) {
  const Executable executable = compile(kernel, "c");
  const std::string script = LowerAndLegalize(specialize(kernel), "c").script();
  INFO(script);
  CHECK((occurrences(script, "let live_rows") > 0) == skips);
  const auto w = small_integers<float>({32, 64}, 2);
  for (const int64_t rows : {1, 19, 64, 66}) {
    const auto x = small_integers<float>({rows, 64}, 1);
    Array<float> y({rows, 32}), whole({tile_rows, 32}), right_y({rows, 32}), right_whole({tile_rows, 32});
    executable(x, w, y, whole);
    interpret(kernel, x, w, right_y, right_whole);
    check_elements(y, [&](int64_t i) { return right_y[i]; });
    check_elements(whole, [&](int64_t i) { return right_whole[i]; });
  }
}

}  // namespace

TEST_CASE("rows outside the result are skipped through loops, atomics and folds along a row", "[c]") {
  check_rows(through_body, true);
  check_rows(kernel_with<Ending::Added>(), true);
  check_rows(kernel_with<Ending::RowMaximum>(), true);
}

TEST_CASE("rows outside the result are computed if anything else reads them", "[c]") {
  check_rows(kernel_with<Ending::ColumnMaximum>(), false);
  check_rows(kernel_with<Ending::NextRow>(), false);
  check_rows(kernel_with<Ending::SecondResult>(), false);
}

TEST_CASE("a product that nothing reads does not cut short the loop after it", "[c]") {
  Array<float> x({32, 32}), ones({32, 32}), few({1});
  compile(unused_product, "c")(x, ones, few);
  check_elements(ones, [](int64_t) { return 1; });
}
