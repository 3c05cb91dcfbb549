// Programmatic dependent launch: a kernel may start while the stream's previous one is still running.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/schedule.hpp"

namespace tile::detail {

/// A dependent launch sets its barriers up while the previous one ends, and waits for that before all else.
///
///   launch(dependent): set-up;  roles     becomes     launch(dependent): set-up;  await_previous_launch();  roles
template <GpuBackend Gpu>
struct AwaitPreviousLaunches {
  static constexpr Contract contract{.name = "await_previous_launches", .needs = Form::NoTileOperations};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    for (Stmt& stmt : function.body) {
      Launch launch = *stmt.as<Launch>();
      if (!launch.dependent) continue;
      launch.dependent = gpu.dependent_launch && !contains<GridBarrier>(launch.body);
      const auto* role = find_if(launch.body, [](const Stmt& one) { return one.is<Role>(); });
      if (launch.dependent)
        launch.body.insert(role != launch.body.end() ? role : launch.body.begin(),
                           {AwaitPreviousLaunch{}, stmt.location()});
      stmt = Stmt(std::move(launch), stmt.location());
    }
    return function;
  }
};

}  // namespace tile::detail
