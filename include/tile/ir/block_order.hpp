// Threadblock swizzling: the order in which blocks, or a Persistent loop's tiles, walk a grid, so that those which run
// at the same time share operands in the L2 cache.
#pragma once

#include "tile/ir/build.hpp"

namespace tile::detail {

struct GridPoint {
  Block lets;  // what the coordinates use
  Expr across;
  Expr along;
};

/// The point that comes `position`-th when an `across` by `along` grid is walked in panels of `panel` values of
/// `across`, that coordinate moving fastest. The last panel may be narrower. It is one-to-one onto the grid, and no
/// intermediate value exceeds the number of points.
inline GridPoint panel_order(const Expr& position, const Expr& across, const Expr& along, const Expr& panel) {
  const auto divide = [](const Expr& a, const Expr& b) { return binary(Op::Div, a, b); };
  Block lets;
  const auto named = [&](const char* name, const Expr& value) -> Expr {
    return lets.emplace_back(Let{make_variable(name, value->type), value}).as<Let>()->variable;
  };
  const Expr full_width = named("panel_width", minimum(panel, across));
  const Expr first = named("panel_start", divide(position, full_width * along) * full_width);
  const Expr width = named("width", minimum(full_width, across - first));
  const Expr within = named("within", position - first * along);
  return {lets, first + binary(Op::Mod, within, width), divide(within, width)};
}

}  // namespace tile::detail
