// A persistent launch as an ordinary grid.
#pragma once

#include "tile/backend/c/remove_gpu_features.hpp"
#include "tile/backend/c/split_blocks.hpp"
#include "tile/ir/persistent.hpp"

namespace tile::detail::cpu {

/// A CPU's threads are persistent already, and share a grid better than a fixed number of blocks share its tiles. So a
/// launch that only walks tiles gets a block for each.
///
///   launch(sm_count): persistent row < R, column < C: ...      ->      launch column < C, row < R: ...
struct TilesToGrid {
  static constexpr Contract contract{.name = "tiles_to_grid", .needs = Form::Specialized};

  static Function run(Function function) {
    for (Stmt& stmt : function.body) {
      Launch launch = *stmt.as<Launch>();
      if (!only_walks_tiles(launch, function)) continue;
      const PersistentFor loop = *launch.body.back().as<PersistentFor>();
      launch.body.pop_back();
      append(launch.body, loop.body);
      launch.blocks = {loop.column, loop.row};
      launch.grid = {loop.columns, loop.rows};
      launch.panel = loop.group;
      launch.column_panels = true;
      launch.cluster.clear();
      stmt = Stmt(std::move(launch), stmt.location());
    }
    return function;
  }

 private:
  static bool only_walks_tiles(const Launch& launch, const Function& function) {
    const auto* loop = launch.body.empty() ? nullptr : launch.body.back().as<PersistentFor>();
    if (loop == nullptr || !is_plain(loop->body) || knows_its_block(launch)) return false;
    const auto declares = [](const Stmt& stmt) { return stmt.is<Allocate>() || stmt.is<Let>(); };
    Bindings machine;
    if (function.sm_count) machine[function.sm_count] = c_sm_count;
    const auto is_positive = [&](const Expr& extent) {
      return Analyzer().proves(less(0, substitute(extent, machine)));
    };
    return std::all_of(launch.body.begin(), launch.body.end() - 1, declares) && all_of(launch.grid, is_positive) &&
           !overlaps(effects_of(loop->body).written,
                     effects_of(part_of(launch.body, 0, launch.body.size() - 1)).read) &&
           is_known_before(launch, loop->rows) && is_known_before(launch, loop->columns) &&
           is_known_before(launch, loop->group);
  }
};

}  // namespace tile::detail::cpu
