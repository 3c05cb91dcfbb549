// Neighbouring blocks of a long product merge, in calls that have enough of them.
#include "../testing.hpp"
#include "tile/ir/merged_launch.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Dyn<"N"> N;
constexpr int depth = 512;
constexpr int height = 128;
constexpr int width = 32;

enum Form : uint8_t { Updates, ScalesRows, WidensWeights, LooksUpColumns, ReusesOperand };

template <Form form, class Weight = std::conditional_t<form == WidensWeights, int8_t, half>>
void product(Tensor<half, M, depth> A, Tensor<Weight, N, depth> B, Tensor<int32_t, 1024> Order, Tensor<half, M, N> C) {
  constexpr int columns = form == WidensWeights ? 128 : width;
  for (auto [bx, by] : Kernel(ceildiv(N, columns), ceildiv(M, height), threads(128))) {
    Shared<half, height, 64> a;
    Shared<Weight, columns, 64> loaded;
    Fragment<float, height, columns> acc;
    Fragment<float, height> peak;
    const Index first = (form == LooksUpColumns ? Index(Order(bx)) : Index(bx)) * columns;
    clear(acc);
    clear(peak);
    for (auto k : Pipelined(depth / 64, stages(3))) {
      copy(A(by * height, k * 64), a);
      copy(B(first, k * 64), loaded);
      if constexpr (form == WidensWeights) {
        Shared<half, columns, 64> b;
        copy(loaded, b);
        gemm(a, b, acc, transpose_b);
      } else {
        gemm(a, loaded, acc, transpose_b);
      }
      if constexpr (form == ScalesRows) reduce_absmax<1>(a, peak, accumulate);
    }
    for (auto [i, j] : Parallel(height, columns)) {
      if constexpr (form == ScalesRows) acc(i, j) *= peak(i);
      if constexpr (form == ReusesOperand) a(i, j) = acc(i, j);
    }
    for (auto [i, j] : Parallel(height, columns))
      C(by * height + i, first + j) += form == ReusesOperand ? cast<float>(a(i, j)) : cast<float>(acc(i, j));
  }
}

// The table is dead before one block converts the layout of its sums, but must outlast the first of two.
TILE_KERNEL(beside_a_table, Tensor<half, M, depth> A, Tensor<half, N, depth> B, Tensor<float, M, 336> R,
            Tensor<half, M, N> C) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128))) {
    Shared<half, 128, 16> a;
    Shared<half, 128, 16> b;
    Shared<float, 128, 336> table;
    Fragment<float, 128, 128> acc;
    for (auto [i, j] : Parallel(128, 336)) table(i, j) = R(by * 128 + i, j) * 2;
    clear(acc);
    for (auto k : Pipelined(depth / 16, stages(2))) {
      copy(A(by * 128, k * 16), a);
      copy(B(bx * 128, k * 16), b);
      gemm(a, b, acc, transpose_b);
    }
    for (auto [i, j] : Parallel(128, 128)) acc(i, j) += table(i, j) * table(i, 335 - j);
    for (auto [i, j] : Parallel(128, 128)) C(by * 128 + i, bx * 128 + j) = acc(i, j) - acc(127 - i, j);
  }
}

TILE_KERNEL(padding_with_ones, Tensor<half, M, depth> A, Tensor<float, N, depth> B, Tensor<half, M, N> C) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Shared<half, 128, 64> a;
    Shared<half, 128, 64> b;
    Fragment<float, 128, 128> acc;
    clear(acc);
    for (auto k : Pipelined(depth / 64, stages(3))) {
      copy(A(by * 128, k * 64), a);
      copy(B(bx * 128, k * 64), b, pad(1));
      gemm(a, b, acc, transpose_b);
    }
    copy(acc, C(by * 128, bx * 128));
  }
}

PrimFunc kernel_of(Form form) {
  const std::initializer_list<std::string> names{"A", "B", "Order", "C"};
  if (form == WidensWeights) return prim_func("product", product<WidensWeights>, names);
  if (form == ReusesOperand) return prim_func("product", product<ReusesOperand>, names);
  return prim_func(
      "product",
      std::array{product<Updates>, product<ScalesRows>, product<LooksUpColumns>}.at(form == LooksUpColumns ? 2 : form),
      names);
}

Module lowered(Form form, const char* target = "cuda -arch=sm_90") {
  return lower(specialize(kernel_of(form)), target);
}

/// Adds to ones, so that a tile that is left out or done twice shows.
template <class Weight>
void check_product(const Way& way, Form form, int64_t rows, int64_t columns) {
  const auto a =
      array_of<half>({rows, depth}, [](int64_t at) { return at % 97 == 0 ? 2 - at / depth % 2 : at % 41 == 0; });
  const auto b = small_integers<Weight>({columns, depth}, 2);
  const int64_t tiles = (columns + width - 1) / width;
  const auto order = array_of<int32_t>({1024}, [&](int64_t at) { return (at + 1) % tiles; });
  auto c = filled<half>({rows, columns}, 1);
  run(way, kernel_of(form), a, b, order, c);
  std::vector<std::vector<int64_t>> nonzero(rows);
  for (int64_t at = 0; at < rows * depth; ++at) {
    if (at % 97 == 0 || at % 41 == 0) nonzero[at / depth].push_back(at % depth);
  }
  check_elements(c, [&](int64_t at) {
    const int64_t row = at / columns;
    float sum = 0;
    for (const int64_t k : nonzero[row])
      sum += static_cast<float>(a[row * depth + k]) * static_cast<float>(b[at % columns * depth + k]);
    return 1 + sum * static_cast<float>(form == ScalesRows ? 2 - row % 2 : 1);
  });
}

}  // namespace

TEST_CASE("merged blocks do each tile once, also where the last has no neighbour", "[ways]") {
  REQUIRE(detail::merged_form_runs(6, 4, detail::checked_sm_count));
  on_every_way([&](const Way& way) {
    for (const Form form : {Updates, ScalesRows, LooksUpColumns, ReusesOperand})
      check_product<half>(way, form, 150, 88);
    check_product<int8_t>(way, WidensWeights, 270, 136);
  });
}

TEST_CASE("a GPU runs the plain or the merged form, whichever its size favours", "[gpu][.]") {
  const Way own = gpu_ways().at(0);
  for (const int64_t rows : {100, 1100}) {
    for (const Form form : {Updates, ScalesRows, LooksUpColumns}) check_product<half>(own, form, rows, 792);
    check_product<int8_t>(own, WidensWeights, rows, 2056);
  }
}

TEST_CASE("blocks merge along the axis that saves the most") {
  for (const Form form : {Updates, ScalesRows, LooksUpColumns})
    check_contains(lowered(form).report(), {"along axis 0 merge"});
  check_contains(lowered(WidensWeights).report(), {"along axis 1 merge"});
  CHECK(occurrences(lowered(ReusesOperand).report(), "along axis 0 merge") == 0);
  CHECK(lowered(Updates).device_functions() == std::vector<std::string>{"product_kernel", "product_kernel_merged"});
  CHECK(lowered(Updates, "cuda -arch=sm_80").device_functions().size() == 1);
}

TEST_CASE("a launch that cannot merge keeps its pipeline, and the report says why") {
  const std::string crowded = lower(specialize(beside_a_table), "cuda -arch=sm_90").report();
  check_contains(crowded, {"do not merge, because two would not fit", "copy runs ahead by TMA"});
  CHECK(occurrences(crowded, "stages instead of") == 0);
  check_contains(lower(specialize(padding_with_ones), "cuda -arch=sm_90").report(), {"do not merge, because a load"});
}

TEST_CASE("the merged form runs where it needs fewer waves") {
  CHECK_FALSE(detail::merged_form_runs(132, 66, 132));
  CHECK(detail::merged_form_runs(134, 67, 132));
  CHECK_FALSE(detail::merged_form_runs(280, 140, 132));
  CHECK(detail::merged_form_runs(1024, 512, 132));
  CHECK_FALSE(detail::merged_form_runs(0, 0, 132));
}
