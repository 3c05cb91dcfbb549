// The first half of spread(), which lets several multiprocessors run one block. cut_spread_blocks is the second.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

inline std::string spread_obstacle(const Launch& launch, const GpuCapabilities& gpu) {
  bool has_shared = false;
  walk(launch.body, [&](const Stmt& stmt) {
    has_shared |= stmt.is<Allocate>() && stmt.as<Allocate>()->buffer->scope == Scope::Shared;
  });
  if (!gpu.clusters) return formatted("{} has no clusters", gpu.architecture);
  if (integer_of(launch.threads) % gpu.warp_width != 0) return "its threads are not whole warps";
  if (has_shared || contains<Gemm>(launch.body) || contains<PerThread>(launch.body) ||
      contains<Schedule>(launch.body) || contains<GridBarrier>(launch.body) || contains<MemoryFence>(launch.body))
    return "it has a Shared tile, a gemm, Threads() or a wait for other blocks";
  return "";
}

/// Gives a spread block the threads of its whole cluster, so that the passes up to cut_spread_blocks see one large
/// block. Where there is an obstacle, the block stays as it is and the report says why.
///
///   launch(threads: 128, spread: 2)     becomes     launch(threads: 256, spread: 2)
template <GpuBackend Gpu>
struct WidenSpreadBlocks {
  static constexpr Contract contract{.name = "widen_spread_blocks", .needs = Form::PlainLoops};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    for (Stmt& stmt : function.body) {
      Launch launch = *stmt.as<Launch>();
      if (!launch.spread.defined()) continue;
      const std::string obstacle = spread_obstacle(launch, gpu);
      if (!obstacle.empty() && integer_of(launch.spread) > 1)
        function.report.push_back({stmt.location(), "the block is not spread, because " + obstacle});
      if (!obstacle.empty() || integer_of(launch.spread) == 1) launch.spread = {};
      if (launch.spread.defined()) launch.threads = integer_of(launch.threads) * integer_of(launch.spread);
      stmt = Stmt(std::move(launch), stmt.location());
    }
    return function;
  }
};

}  // namespace tile::detail
