// Programmatic dependent launch: a kernel may start while the stream's previous one is still running.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/schedule.hpp"

namespace tile::detail {

/// A dependent launch sets its barriers up while the previous one ends, and waits for that before all else. It admits
/// the next launch only after its last load: blocks that start sooner take whatever room is free, and so end up
/// unevenly spread over the multiprocessors.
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
      if (launch.dependent) launch.body = located(with_wait(launch.body), stmt.location());
      stmt = Stmt(std::move(launch), stmt.location());
    }
    return function;
  }

 private:
  static Block with_wait(Block body) {
    const Stmt* first_role = find_if(body, [](const Stmt& one) { return one.is<Role>(); });
    const bool has_roles = first_role != body.end();
    body.insert(has_roles ? first_role : body.begin(), Stmt(AwaitPreviousLaunch{.holds_next = true}));
    if (!has_roles) body.emplace_back(AdmitNextLaunch{});
    Stmt* const producer = find_if(body, [](const Stmt& one) {
      return one.is<Role>() && (contains<TensorLoad>({one}) || contains<AsyncMove>({one}));
    });
    if (producer == body.end()) return body;
    Role role = *producer->as<Role>();
    role.body.emplace_back(AdmitNextLaunch{}, producer->location());
    *producer = Stmt(std::move(role), producer->location());
    return body;
  }
};

}  // namespace tile::detail
