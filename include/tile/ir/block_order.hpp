// Threadblock swizzling: the order in which blocks, or a Persistent loop's tiles, walk a grid, so that those which run
// at the same time share operands in the L2 cache.
#pragma once

#include "tile/ir/build.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail {

struct GridPoint {
  Block lets;  // what the coordinates use
  Expr across;
  Expr along;
};

/// The point that comes `position`-th when an `across` by `along` grid is walked in panels of `panel` values of
/// `across`, that coordinate moving fastest. The last panel may be narrower. It is one-to-one onto the grid, and no
/// intermediate value exceeds the number of points. `bounded(value, least)` may say so in a way that can be proved.
inline GridPoint panel_order(const Expr& position, const Expr& across, const Expr& along, const Expr& panel,
                             FunctionRef<Expr(const Expr&, int)> bounded) {
  const auto divide = [](const Expr& a, const Expr& b) { return binary(Op::Div, a, b); };
  Block lets;
  const auto named = [&](const char* name, const Expr& value, int least) -> Expr {
    return lets.emplace_back(Let{make_variable(name, value->type), bounded(value, least)}).as<Let>()->variable;
  };
  const bool is_even = is_literal(across) && is_literal(panel) && panel->bits != 0 && across->bits % panel->bits == 0;
  const Expr place = named("place", position, 0);
  const Expr full_width = named("panel_width", minimum(panel, across), 1);
  const Expr size = named("panel_size", full_width * along, 1);
  const Expr first = named("panel_start", divide(place, size) * full_width, 0);
  const Expr width = is_even ? full_width : named("width", minimum(full_width, across - first), 1);
  const Expr within = named("within", binary(Op::Mod, place, size), 0);
  return {lets, first + binary(Op::Mod, within, width), divide(within, width)};
}

}  // namespace tile::detail
