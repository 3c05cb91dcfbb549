// The product of one row, or a few, with a matrix. It is bound by reading the weights, and uses no tensor cores.
#pragma once

#include "tile/kernels/gemm.hpp"
#include "tile/kernels/rows.hpp"

namespace tile::kernels {

/// Constants that change only the speed.
struct GemvTiles {
  Index lines = 4;  // the rows of each of the weights that one block takes
  Index warps = 4;
};

namespace detail {

inline GemvTiles chosen_gemv_tiles() {
  constexpr Const<"gemv_lines"> lines{16};
  constexpr Const<"gemv_warps"> warps{8};
  annotate_candidates({{lines = 2, warps = 4}, {lines = 4, warps = 4}, {lines = 4, warps = 8}, {lines = 8, warps = 8}});
  return {lines, warps};
}

}  // namespace detail

/// linear for so few rows that each may read all the weights. It computes in float, and x may be rms_normalized.
template <Rows X, Weights W, class Result>
void gemv(const X& x, const W& w, const Result& y, const std::optional<GemvTiles>& given = {},
          SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  const auto weights = as_tuple(w);
  const auto terms = without_factors(x);
  require_product(terms, weights, y, where);
  const GemvTiles tiles = given ? *given : chosen_gemv_tiles();
  const Index columns = rows_of(std::get<0>(weights));
  // A thread takes the same run of columns of every line, so it reads x once for them all. In a short line the runs are
  // shorter, if whole warps then cover it exactly.
  const Index depth = columns_of(terms);
  const Index run = select(depth > 1024 || depth % 256 == 0, 8, select(depth % 128 == 0, 4, 2));
  const Index steps = max(ceildiv(depth, 256 * tiles.warps), 1);
  const Index workers = max(ceildiv(depth, steps * run * 32), 1) * 32;
  const auto owner = [&](const Index& j, const Index& k) { return std::pair(k / run, j * run + k % run); };
  for (auto block : Kernel(ceildiv(columns, tiles.lines), rows_of(terms), threads(workers), dependent_launch)) {
    const Index first = block[0] * tiles.lines;
    const Index m = block[1];
    const auto sums = transformed(weights, [&](const auto& /*matrix*/) {
      const auto zeros = fragment_of<float>("sums", tiles.lines);
      clear(zeros);
      return zeros;
    });
    for (auto step : Unroll(steps)) {
      const auto add = [&](const auto& matrix, const auto& totals) {
        const auto products = fragment_of<float>("products", tiles.lines, workers * run);
        annotate_layout(products, fragment_layout(owner));
        for (auto [j, i] : Parallel(tiles.lines, workers * run)) {
          const Index k = step * workers * run + i;
          products(j, i) = select(k < depth, cast<float>(matrix(first + j, k)) * terms(m, k), 0);
        }
        reduce_sum<1>(products, totals, accumulate);
      };
      [&]<size_t... each>(std::index_sequence<each...>) {
        (add(std::get<each>(weights), std::get<each>(sums)), ...);
      }(std::make_index_sequence<std::tuple_size_v<decltype(weights)>>());
    }
    const Value<float> factor = factor_of(x, m);
    for (auto j : Parallel(tiles.lines))
      std::apply([&](const auto&... one) { store(y, m, first + j, first + j < columns, one(j) * factor...); }, sums);
  }
}

}  // namespace tile::kernels
