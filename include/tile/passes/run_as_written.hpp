#pragma once

#include "tile/ir/block_order.hpp"
#include "tile/ir/persistent.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

inline Block lower_persistent_loops(const Launch& launch) {
  return rewrite(launch.body, [&](const Stmt& stmt) {
    return Block{stmt.is<PersistentFor>() ? persistent_trips(*stmt.as<PersistentFor>(), launch) : stmt};
  });
}

/// For a launch that runs as written: its schedule and ids go, and its blocks take a Persistent loop's tiles in turn.
struct RunAsWritten {
  static constexpr Contract contract{.name = "run_as_written", .needs = Form::Specialized, .gives = Form::Unscheduled};

  static Function run(Function function) {
    return map_launches(std::move(function),
                        [](const Launch& launch) { return without_schedule(lower_persistent_loops(launch)); });
  }
};

}  // namespace tile::detail
