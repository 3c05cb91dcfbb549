// Matrix products in tiles, alone and in batches. Both operands are taken as rows along K: y = x * w^T.
#pragma once

#include <algorithm>
#include <optional>

#include "tile/kernels/gemm_tiles.hpp"

namespace tile::kernels {
namespace detail {

template <Matrix W>
std::tuple<W> as_tuple(const W& w) {
  return std::tuple<W>(w);
}
template <Matrix... W>
std::tuple<W...> as_tuple(const std::tuple<W...>& w) {
  return w;
}

/// The tuple of `function` of each, called in order.
template <class... Items>
auto transformed(const std::tuple<Items...>& items, const auto& function) {
  return std::apply([&](const auto&... one) { return std::tuple<decltype(function(one))...>{function(one)...}; },
                    items);
}

}  // namespace detail

/// A matrix, or a std::tuple of several of one shape, each of which gives a sum for the epilogue to join.
template <class W>
concept Weights = requires(const W& w) { detail::as_tuple(w); };

namespace detail {

/// The type of X's tiles, beside those of Other. The language's gemm takes two types only if one has 8 bits or fewer.
template <Matrix X, Matrix Other>
constexpr auto factor_type() {
  using Own = typename HeldAs<X>::type;
  using Its = typename HeldAs<Other>::type;
  if constexpr (!Typed<X>) {
    return std::conditional_t<sizeof(Its) == 1, bfloat16, Its>{};
  } else if constexpr (!Typed<Other> || std::same_as<Own, Its> || sizeof(Own) == 1 || sizeof(Its) == 1) {
    return Own{};
  } else {
    return std::conditional_t < sizeof(Own) == sizeof(double) || sizeof(Its) == sizeof(double), double, float > {};
  }
}
template <Matrix X, Matrix Other>
using FactorType = decltype(factor_type<X, Other>());

template <Matrix X, Matrix W, class A = FactorType<X, W>, class B = FactorType<W, X>>
using SumType =
    std::conditional_t<is_integer<A> && is_integer<B>, int32_t,
                       std::conditional_t<std::same_as<A, double> || std::same_as<B, double>, double, float>>;

template <Matrix X, Matrix W, Matrix... Others, class Result>
void require_product(const X& x, const std::tuple<W, Others...>& weights, const Result& y, SourceLocation where) {
  const Index columns = rows_of(std::get<0>(weights));
  const auto keep_apart = [&, result = tensor_of(y)](const auto& operand) {
    if (const auto read = tensor_of(operand);
        read.trace != 0 && read.trace == result.trace && read.index == result.index)
      tile::detail::fail(where, "a product cannot overwrite its own operand. Give it another tensor for the result");
  };
  keep_apart(x);
  std::apply([&](const auto&... w) { (keep_apart(w), ...); }, weights);
  const char* unequal = "the operands must have the same K, and several weights the same shape";
  std::apply([&](const auto&... w) { (require_shape(w, columns, columns_of(x), where, unequal), ...); }, weights);
  require_shape(y, rows_of(x), columns, where);
}

template <Matrix... W>
void require_step(const GemmTiles& tiles, const std::tuple<W...>& /*w*/, SourceLocation where) {
  if constexpr ((OwnTiles<W> || ...)) require({tiles.step == 128, where}, "mma_packed weights need a step of 128");
}

/// The tiles that were given, or else those that the compiler chooses. Weights may have candidates of their own.
template <Matrix X, Matrix W, Matrix... Others>
GemmTiles tiles_for(const std::optional<GemmTiles>& given, const X& /*x*/, const std::tuple<W, Others...>& /*w*/) {
  if (given) return *given;
  if constexpr (OwnTiles<W>) {
    return W::template tiles<1 + sizeof...(Others)>();
  } else {
    const GemmTiles t =
        choose_tiles(gemm_candidates(), Const<"gemm_rows">(), Const<"gemm_columns">(), Const<"gemm_step">(),
                     Const<"gemm_warps">(), Const<"gemm_splits">(), Const<"gemm_blocks_per_sm">(),
                     Const<"gemm_cluster_rows">(), Const<"gemm_cluster_columns">());
    // A step takes as many bytes of every type.
    const Index step = t.step * 2 / static_cast<int>(std::max(sizeof(FactorType<X, W>), sizeof(FactorType<W, X>)));
    return {t.rows, t.columns, step, t.warps, t.splits, t.blocks_per_sm, t.cluster_rows, t.cluster_columns};
  }
}

template <Matrix X, Matrix W>
void multiply_add(const auto& a, const auto& b, const auto& sums) {
  if constexpr (TransposedTiles<X> && TransposedTiles<W>) gemm(a, b, sums, transpose_a);
  if constexpr (TransposedTiles<X> && !TransposedTiles<W>) gemm(a, b, sums, transpose_a, transpose_b);
  if constexpr (!TransposedTiles<X> && TransposedTiles<W>) gemm(a, b, sums);
  if constexpr (!TransposedTiles<X> && !TransposedTiles<W>) gemm(a, b, sums, transpose_b);
}

/// For each of the weights, a fragment with the tile of the product that starts at `row` and `column`.
template <Matrix X, Matrix... W>
auto multiply_tile(const GemmTiles& tiles, const X& x, const std::tuple<W...>& weights, const Index& row,
                   const Index& column) {
  using First = std::tuple_element_t<0, std::tuple<W...>>;
  const Index width = tiles.columns / static_cast<int>(sizeof...(W));
  std::tuple sums{fragment_of<SumType<X, W>>("sums", tiles.rows, width)...};
  [&]<size_t... each>(std::index_sequence<each...>) {
    const Index bytes =
        (tile_bytes(x, tiles.rows, tiles.step) + ... + tile_bytes(std::get<each>(weights), width, tiles.step));
    (clear(std::get<each>(sums)), ...);
    for (auto step : tiles.steps(ceildiv(columns_of(x), tiles.step), bytes)) {
      const Index k = step * tiles.step;
      const auto a = load_tile<FactorType<X, First>>("a", x, row, k, tiles.rows, tiles.step);
      const std::tuple b{load_tile<FactorType<W, X>>("b", std::get<each>(weights), column, k, width, tiles.step)...};
      (multiply_add<X, W>(a, std::get<each>(b), std::get<each>(sums)), ...);
    }
  }(std::index_sequence_for<W...>());
  return sums;
}

/// Hands those fragments to a result of `rows` x `columns`.
template <class Result, class First, class... Others>
void store_tile(const Result& y, const Index& rows, const Index& columns, const Index& row, const Index& column,
                const std::tuple<First, Others...>& sums) {
  const First& first = std::get<0>(sums);
  if constexpr (TensorOfRank<Result, 2> && sizeof...(Others) == 0) {
    copy(first, y(row, column));
  } else {
    for (auto at : Parallel(extent_of<0>(first), extent_of<1>(first))) {
      const Index m = row + at[0];
      const Index n = column + at[1];
      std::apply([&](const auto&... one) { store(y, m, n, m < rows && n < columns, one(at[0], at[1])...); }, sums);
    }
  }
}

/// What a batch has at place `b`: a lambda's answer, a matrix of a tensor of rank 3, or else the same for every b.
template <class Batch>
auto member_of(const Batch& batch, const Index& b) {
  if constexpr (TensorOfRank<Batch, 3>) {
    return batch(b, All, All);
  } else if constexpr (requires { std::tuple_size<Batch>::value; }) {
    return transformed(batch, [&](const auto& one) { return member_of(one, b); });
  } else if constexpr (Matrix<Batch> || requires { batch.epilogue; }) {
    return batch;
  } else {
    return batch(b);
  }
}

template <class Batch>
void require_members(const Batch& batch, const Index& count, SourceLocation where) {
  if constexpr (TensorOfRank<Batch, 3>)
    require({extent_of<0>(batch) == count, where},
            "each tensor of rank 3 must have one matrix for each product or expert");
  if constexpr (requires { std::tuple_size<Batch>::value; })
    std::apply([&](const auto&... one) { (require_members(one, count, where), ...); }, batch);
}

}  // namespace detail

/// y = x * w^T, for x of [M, K] and w of [N, K]. y is a tensor, a with_epilogue, or a lambda that takes a row, a column
/// and their sums, and stores them where it likes.
template <Matrix X, Weights W, class Result>
void linear(const X& x, const W& w, const Result& y, const std::optional<GemmTiles>& given = {},
            SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  const auto weights = as_tuple(w);
  require_product(x, weights, y, where);
  const GemmTiles tiles = tiles_for(given, x, weights);
  require_step(tiles, weights, where);
  const Index width = tiles.columns / static_cast<int>(std::tuple_size_v<decltype(weights)>);
  const Index rows = rows_of(x);
  const Index columns = rows_of(std::get<0>(weights));
  tiles.for_each(ceildiv(rows, tiles.rows), ceildiv(columns, width), [&](const Index& i, const Index& j) {
    const Index row = i * tiles.rows;
    store_tile(y, rows, columns, row, j * width, multiply_tile(tiles, x, weights, row, j * width));
  });
}

/// c = a * b, for a of [M, K] and b of [K, N].
template <Matrix A, Weights B, class Result>
void matmul(const A& a, const B& b, const Result& c, const std::optional<GemmTiles>& tiles = {},
            SourceLocation where = SourceLocation::here()) {
  linear(a, detail::transformed(detail::as_tuple(b), [](const auto& one) { return transposed(one); }), c, tiles, where);
}

/// `count` products of one shape. Each argument is a tensor of rank 3, or a lambda that gives linear's argument for an
/// index. x or w may also be one matrix for all.
template <class Xs, class Ws, class Results>
void batched_linear(const Index& count, const Xs& x, const Ws& w, const Results& y,
                    const std::optional<GemmTiles>& given = {}, SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  static_assert(!Matrix<Results>, "tile: each product of a batch needs a result of its own. Give a tensor of rank 3");
  const auto weights = as_tuple(member_of(w, 0));
  require_members(std::tuple{x, w, y}, count, where);
  require_product(member_of(x, 0), weights, member_of(y, 0), where);
  const GemmTiles tiles = tiles_for(given, member_of(x, 0), weights);
  require_step(tiles, weights, where);
  const Index width = tiles.columns / static_cast<int>(std::tuple_size_v<decltype(weights)>);
  const Index rows = rows_of(member_of(x, 0));
  const Index columns = rows_of(std::get<0>(weights));
  const Index each = ceildiv(rows, tiles.rows);
  tiles.for_each(count * each, ceildiv(columns, width), [&](const Index& i, const Index& j) {
    const Index b = i / each;
    const Index row = i % each * tiles.rows;
    const auto sums = multiply_tile(tiles, member_of(x, b), as_tuple(member_of(w, b)), row, j * width);
    store_tile(member_of(y, b), rows, columns, row, j * width, sums);
  });
}

}  // namespace tile::kernels
