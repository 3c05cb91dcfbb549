// Checks a launch's register pressure against the GPU's register file.
#pragma once

#include "tile/analysis/fragment_lives.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/ir/build.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// Refuses fragments that no multiprocessor could hold, and Locals beyond a thread's memory. Fragments that only exceed
/// their threads' registers spill, and the report says so. The IR stays as it is.
///
///   32 threads with a float[128, 128] fragment     gives the note     "fragments spill to memory, because..."
template <GpuBackend Gpu>
struct CheckRegisters {
  static constexpr Contract contract{.name = "check_registers", .needs = Form::PlainLoops};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    const int64_t local_bytes = gpu.registers.spill_bytes;
    for (const Stmt& stmt : function.body) {
      const Launch& launch = *stmt.as<Launch>();
      const FragmentLives lives(launch);
      const int64_t spread = launch.spread.defined() ? integer_of(launch.spread) : 1;
      const int64_t limit =
          spread * gpu.registers.per_block / (launch.min_blocks.defined() ? integer_of(launch.min_blocks) : 1);
      if (lives.peak() > limit) {
        fail(stmt.location(),
             "this launch needs {} registers for its fragments, but a block has {}. Make them smaller; the largest are "
             "{}",
             lives.peak(), limit, lives.largest());
      }
      if (const int64_t each = ceil_div(lives.peak(), spread * integer_of(launch.threads));
          each > gpu.registers.per_thread) {
        function.report.push_back(
            {stmt.location(),
             formatted("fragments spill to memory, because they need {} registers per thread and a thread has {}", each,
                       gpu.registers.per_thread)});
      }
      walk(launch.body, [&](const Stmt& inner) {
        const auto* tile = inner.as<Allocate>();
        if (tile == nullptr || tile->buffer->scope != Scope::Local) return;
        const int64_t bytes = product(integers_of(tile->buffer->shape)) * bytes_of(tile->buffer->type);
        if (bytes > local_bytes)
          fail(inner.location(), "`{}` needs {} bytes per thread, but a thread has {}. Make it smaller",
               tile->buffer->name, bytes, local_bytes);
      });
    }
    return function;
  }
};

}  // namespace tile::detail
