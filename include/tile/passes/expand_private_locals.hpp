// Array expansion of each thread's own Locals, for a target that runs a block's threads one after another.
#pragma once

#include "tile/passes/legalize_frontend.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// A Local that Threads() writes, and that outlives that region, gets a row for each thread.
///
///   local x[4];  threads: x[0] = ...     becomes     local x[threads, 4];  threads: x[thread, 0] = ...
struct ExpandPrivateLocals {
  static constexpr Contract contract{.name = "expand_private_locals", .needs = Form::PlainLoops};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      BufferMap wider;
      for (const Buffer& local : thread_private_locals(launch.body)) {
        BufferNode node = *local;
        node.shape.insert(node.shape.begin(), launch.threads);
        wider[local] = make_buffer(std::move(node));
      }
      const Block indexed = map_accesses(launch.body, [&](Access access) {
        if (wider.contains(access.buffer)) access.indices.insert(access.indices.begin(), launch.thread);
        return access;
      });
      return replace_buffers(indexed, wider);
    });
  }
};

}  // namespace tile::detail
