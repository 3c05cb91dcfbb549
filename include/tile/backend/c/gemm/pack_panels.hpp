// Packing a gemm's B into panels, each of which a register tile then reads from start to end.
#pragma once

#include <bit>

#include "tile/backend/c/gemm/gemm_context.hpp"

namespace tile::detail::cpu {

/// `count` panels side by side from the column `first`, each `vectors` vectors of `lanes` wide.
struct Panels {
  int64_t first;
  int64_t count;
  int vectors;
  int lanes;
  /// A last, single panel of two or more vectors may move its last one back by this much, to end with the matrix. The
  /// columns that two vectors share get the same sums twice.
  int64_t overlap = 0;
  Buffer packed{};  // [slots, count, depth and a spare row, width], unless B is read where it is
  Buffer excess{};  // [slots, count, width], if a micro-kernel adds too much to each sum
  Expr slot = 0;

  int64_t width() const { return int64_t{vectors} * lanes; }
  /// Where a vector of a panel starts.
  Expr column(const Expr& panel, const Expr& vector = 0) const {
    const Expr within = overlap == 0 ? vector * lanes : minimum(vector * lanes, width() - lanes - overlap);
    return panel * width() + within + first;
  }
  Access at(const Expr& panel, const Expr& k, const Expr& column) const { return {packed, {slot, panel, k, column}}; }

  /// A loop over the panels that have an effect.
  Stmt each_live(const Product& product, FunctionRef<Block(const Expr&)> body) const {
    return make_loop("panel", count, LoopKind::Serial,
                     [&](const Expr& panel) { return only_if(product.is_live(column(panel), width()), body(panel)); });
  }
};

/// Panels of up to `widest` vectors that cover `columns`.
inline List<Panels> panels_for(int64_t columns, int lanes, int widest) {
  lanes = std::min<int>(lanes, static_cast<int>(std::bit_floor(to_bits(std::min<int64_t>(columns, INT32_MAX)))));
  const int64_t vectors = ceil_div(columns, lanes);
  const int64_t overlap = vectors * lanes - columns;
  const int last = overlap == 0 ? 0 : std::max(static_cast<int>((vectors - 1) % widest) + 1, 2);
  const int64_t full = (vectors - last) / widest;
  List<Panels> all{{0, full, widest, lanes},
                   {full * widest * lanes, 1, static_cast<int>((vectors - last) % widest), lanes},
                   {(vectors - last) * lanes, 1, last, lanes, overlap}};
  all.erase_if([](const Panels& panels) { return panels.count * panels.vectors == 0; });
  return all;
}

/// Transposes a square of vectors. Each step swaps the off-diagonal quarters of ever larger squares.
inline Exprs transposed(Exprs rows, Block& block) {
  const int lanes = static_cast<int>(rows.size());
  // For 32-bit lanes, interleaving is one instruction where the first swap is two. It exchanges rows 1 and 2 of each 4.
  const bool interleaves = lanes >= 4 && bytes_of(rows[0]->type) == 4;
  for (int step = 1; step < lanes; step *= 2) {
    for (int row = 0; row < lanes; ++row) {
      if ((row & step) != 0) continue;
      const Expr upper = rows[row];
      const Expr lower = rows[row + step];
      for (const int half : {0, 1}) {
        rows[row + half * step] = add_permute(block, upper, lower, lanes, [&](int lane) {
          const int side = (lane & step) != 0 ? lanes : 0;
          return side +
                 (step == 1 && interleaves ? lane / 4 * 4 + half * 2 + lane % 4 / 2 : (lane & ~step) + half * step);
        });
      }
    }
  }
  for (int row = 0; interleaves && row < lanes; row += 4) std::swap(rows[row + 1], rows[row + 2]);
  return rows;
}

/// A tile of `rows` by `columns` elements of `matrix` from the row `first`. Rows are `pitch` apart.
inline Matrix copy_rows(Block& block, const char* name, const Matrix& matrix, const Expr& first, int64_t rows,
                        int64_t pitch) {
  const Buffer tile = make_tile(name, matrix.value->type, Scope::Shared, {rows, pitch});
  append(block, {Allocate{tile}, matrix.copy_to(tile, first, rows)});
  return matrix_of({{tile, {0, 0}}, {rows, matrix.columns}}, tile->type);
}

class PanelPacker {
 public:
  PanelPacker(const Product& product, const Panels& panels) : product_(product), panels_(panels) {}

  Block result() const {
    const int64_t depth = product_.depth();
    if (product_.transpose_b && panels_.lanes > 1 && depth >= panels_.lanes) {
      return {panels_.each_live(product_, [&](const Expr& panel) -> Block {
        return {make_loop("vector", panels_.vectors, LoopKind::Serial, [&](const Expr& vector) -> Block {
          const Expr inside = product_.b.is_inside(panels_.column(panel, vector), panels_.lanes);
          if (!product_.b.box()) return transpose_rows(panel, vector, false);
          return {Branch{inside, transpose_rows(panel, vector, true), transpose_rows(panel, vector, false)}};
        })};
      })};
    }
    const auto copy = [&]() -> Block {
      Block block;
      const auto among_panels = [&](const Expr& panel) { return minimum(maximum(panel, 0), panels_.count); };
      const Expr first =
          add_let(block, "first", among_panels(floor_div(product_.first_column - panels_.first, panels_.width())));
      const Expr end =
          add_let(block, "end", among_panels(ceil_div(product_.live_columns - panels_.first, panels_.width())));
      block.emplace_back(
          make_parallel({depth, end - first, panels_.vectors, panels_.lanes}, [&](const Exprs& at) -> Block {
            // The bound changes nothing, but lets the guards be proved.
            const Expr panel = minimum(first + at[1], panels_.count - 1);
            return {Store{panels_.at(panel, at[0], at[2] * panels_.lanes + at[3]),
                          product_.b_at(at[0], panels_.column(panel, at[2]) + at[3])}};
          }));
      return block;
    };
    // Panels are narrow, so one test for the whole operand is much cheaper than the guards of each of their rows.
    return {Branch{product_.b.is_inside(), copy(), copy()}};
  }

 private:
  /// The rows of a transposed B that become one vector of a panel. The last square may overlap the one before.
  Block transpose_rows(const Expr& panel, const Expr& vector, bool in_place) const {
    const int lanes = panels_.lanes;
    const int64_t depth = product_.depth();
    const Expr first = panels_.column(panel, vector);
    Block block;
    const Matrix source = in_place ? product_.b : copy_rows(block, "b_rows", product_.b, first, lanes, depth);
    block.push_back(make_loop("square", ceil_div(depth, lanes), LoopKind::Serial, [&](const Expr& square) {
      const Expr k = minimum(square * lanes, depth - lanes);
      Block step;
      Exprs rows;
      for (int row = 0; row < lanes; ++row)
        rows.push_back(add_let(step, "row", source.vector_at(in_place ? first + row : Expr(row), k, lanes)));
      rows = transposed(std::move(rows), step);
      for (int row = 0; row < lanes; ++row)
        step.emplace_back(Store{panels_.at(panel, k + row, vector * lanes), rows[row]});
      return step;
    }));
    return block;
  }

  const Product& product_;
  const Panels& panels_;
};

}  // namespace tile::detail::cpu
