// The set-up that a ClusterMove needs: no block may send before the receiver has initialised its mbarrier.
#pragma once

#include "tile/ir/instructions.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Moves each such mbarrier to the start of its launch, where the blocks of the cluster meet once. The barrier that
/// opens a launch's roles serves for that.
///
///   ...;  shared full;  cluster_move(..., full)     becomes     shared full;  mbarrier_init(full);  cluster_barrier()
///                                                               ...;  cluster_move(..., full)
struct OpenInboxes {
  static constexpr Contract contract{.name = "open_inboxes", .needs = Form::NoTileOperations | Form::NoParallelLoops};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      BufferSet barriers;
      walk(launch.body, [&](const Stmt& stmt) {
        if (const auto* move = stmt.as<ClusterMove>()) barriers.insert(move->barrier.buffer);
      });
      if (barriers.empty()) return launch.body;
      Block body;
      Block rest = rewrite(launch.body, [&](const Stmt& stmt) {
        const auto* tile = stmt.as<Allocate>();
        if (tile == nullptr || !barriers.contains(tile->buffer)) return Block{stmt};
        const Stmt init = PerThread{only_if(equal(launch.thread, 0), {MbarrierInit{origin(tile->buffer), 1}})};
        append(body, located({stmt, init}, stmt.location()));
        return Block();
      });
      const Stmt meeting(ClusterBarrier{}, body.back().location());
      auto* role = find_if(rest, [](const Stmt& stmt) { return stmt.is<Role>(); });
      if (role != rest.end() && role != rest.begin() && role[-1].is<Barrier>()) {
        role[-1] = meeting;
      } else {
        body.push_back(meeting);
      }
      append(body, rest);
      return body;
    });
  }
};

}  // namespace tile::detail
