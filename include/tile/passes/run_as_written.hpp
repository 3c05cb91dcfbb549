// Removes what only warp specialisation needs, from code that will not be split into roles any further.
#pragma once

#include "tile/ir/persistent.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

inline Block lower_persistent_loops(const Launch& launch) {
  return rewrite(launch.body, [&](const Stmt& stmt) {
    return Block{stmt.is<PersistentFor>() ? grid_stride_loop(*stmt.as<PersistentFor>(), launch) : stmt};
  });
}

/// A launch's schedule and ids go, and a Persistent loop becomes a grid-stride loop over its tiles.
///
///   schedule {...};  named "load": copy(...)     becomes     copy(...)
///   persistent row, column: ...                  becomes     for tile = block; tile < tiles; tile += blocks: ...
struct RunAsWritten {
  static constexpr Contract contract{.name = "run_as_written", .needs = Form::Specialized, .gives = Form::Unscheduled};

  static Function run(Function function) {
    return map_launches(std::move(function),
                        [](const Launch& launch) { return without_schedule(lower_persistent_loops(launch)); });
  }
};

}  // namespace tile::detail
