// A Persistent loop as an ordinary one, and a launch without its schedule.
#pragma once

#include "tile/ir/block_order.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// Whether the kernel can tell that two tiles fall to one block, and so may let them meet in a tensor.
inline bool knows_its_block(const Launch& launch) {
  bool knows = std::all_of(launch.grid.begin(), launch.grid.end(), [](const Expr& one) { return is_literal(one, 1); });
  walk(launch.body, [&](const Stmt& stmt) {
    for_own_exprs(stmt, [&](const Expr& value) {
      for (const Variable& block : launch.blocks) knows = knows || uses(value, block);
    });
  });
  return knows;
}

/// A loop in which the launch's blocks take the tiles in turn.
inline For grid_stride_loop(const PersistentFor& loop, const Launch& launch) {
  Expr worker = 0;
  Expr workers = 1;
  for (size_t axis = 0; axis < launch.grid.size(); ++axis) {
    worker = worker + launch.blocks[axis] * workers;
    workers = workers * launch.grid[axis];
  }
  if (launch.clusters) workers = launch.clusters;
  const Variable iteration = make_variable("trip");
  // All these are in range already, but only so can that be proved. A division of 64 bits is a long subroutine, which
  // would run before each tile's first load.
  const auto bounded = [&](const Expr& value, int least) {
    return maximum(loop.few ? minimum(value, PersistentFor::few_tiles) : value, least);
  };
  const GridPoint point = panel_order(worker + iteration * workers, loop.columns, loop.rows, loop.group, bounded);
  Block body = point.lets;
  append(body, {Let{loop.row, maximum(minimum(point.along, loop.rows - 1), 0)},
                Let{loop.column, maximum(minimum(point.across, loop.columns - 1), 0)}});
  append(body, loop.body);
  const Expr left = bounded(loop.rows * loop.columns - worker, 0);
  const Expr trips = ceil_div(left, bounded(workers, 1));
  return {iteration, trips, std::move(body), knows_its_block(launch) ? LoopKind::Serial : LoopKind::Persistent};
}

inline Block without_schedule(const Block& block) {
  return rewrite(block, [](const Stmt& stmt) {
    return stmt.is<Named>() ? stmt.as<Named>()->body : stmt.is<Schedule>() ? Block() : Block{stmt};
  });
}

}  // namespace tile::detail
