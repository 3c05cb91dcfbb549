// Flattens a grid of two or three axes to one.
#pragma once

#include "tile/ir/block_order.hpp"
#include "tile/passes/pass.hpp"
#include "tile/passes/simplify.hpp"

namespace tile::detail {

/// Leaves each launch with one block number, from which it computes its coordinates in the order that use_swizzle
/// asks for. A flat grid has no limit of 65,535 on y and z, and is also what C's loop needs.
///
///   launch x < 4, y < 3: ...     becomes     launch block < 12: x = block % 4;  y = block / 4;  ...
struct NumberBlocks {
  static constexpr Contract contract{.name = "number_blocks", .needs = Form::Flat, .gives = Form::FlatGrid};

  static Function run(Function function) {
    for (Stmt& stmt : function.body) {
      Launch launch = *stmt.as<Launch>();
      const size_t rank = launch.blocks.size();
      if (rank == 1) continue;
      const DType type = launch.blocks[0]->type;
      const Variable block = make_variable("block", type);
      const Expr width = cast_to(type, launch.grid[0]);
      const Expr height = cast_to(type, launch.grid[1]);
      const Expr plane = binary(Op::Mul, width, height);
      // A grid with an empty axis never runs, but a literal zero would make the C++ compiler warn.
      const bool empty = is_literal(width, 0) || is_literal(height, 0);
      const Expr position = rank == 3 ? binary(Op::Mod, block, plane) : Expr(block);

      Exprs coordinate{binary(Op::Mod, position, width), binary(Op::Div, position, width),
                       binary(Op::Div, block, plane)};
      Block body;
      if (launch.panel.defined()) {
        const bool columns = launch.column_panels;
        const GridPoint point =
            panel_order(position, columns ? width : height, columns ? height : width, cast_to(type, launch.panel),
                        [](const Expr& value, int /*least*/) { return value; });
        body = located(point.lets, stmt.location());
        coordinate[columns ? 0 : 1] = point.across;
        coordinate[columns ? 1 : 0] = point.along;
      }
      for (size_t axis = 0; axis < rank; ++axis)
        body.emplace_back(Let{launch.blocks[axis], coordinate[axis]}, stmt.location());
      append(body, launch.body);
      launch.body = empty ? Block() : DeadCodeRemover().remove_from(body);
      launch.blocks = {block};
      launch.panel = {};
      stmt = Stmt(std::move(launch), stmt.location());
    }
    return function;
  }
};

}  // namespace tile::detail
