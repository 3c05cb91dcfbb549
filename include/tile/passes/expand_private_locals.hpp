#pragma once

#include "tile/passes/legalize_frontend.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Where threads take turns on one processor, a thread's own Local becomes a row of a larger one.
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
