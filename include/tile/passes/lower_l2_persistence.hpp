// Hands annotate_l2_hit_ratio on to the runtime.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/passes/pass.hpp"
#include "tile/support/error.hpp"

namespace tile::detail {

/// Moves a launch's request to keep a tensor in L2 to the launch itself, where the runtime finds it. A launch has one
/// such window, and the CPU none.
///
///   launch: persist_in_l2(A, 0.5); ...     becomes     launch(l2_tensor: A, l2_hit_ratio: 0.5): ...
struct LowerL2Persistence {
  static constexpr Contract contract{.name = "lower_l2_persistence", .needs = Form::Specialized};

  static Function run(Function function, bool has_window) {
    for (Stmt& stmt : function.body) {
      Launch launch = *stmt.as<Launch>();
      launch.body = rewrite(launch.body, [&](const Stmt& inner) -> Block {
        if (!inner.is<PersistInL2>()) return {inner};
        if (launch.l2_tensor.buffer)
          fail(inner.location(), "a launch can keep only one tensor in L2. Annotate the one that is read most");
        launch.l2_tensor = inner.as<PersistInL2>()->tensor;
        launch.l2_hit_ratio = inner.as<PersistInL2>()->hit_ratio;
        return {};
      });
      if (!has_window) launch.l2_tensor = {};
      stmt = Stmt(std::move(launch), stmt.location());
    }
    return function;
  }
};

}  // namespace tile::detail
