// simulate(): runs a kernel's lowered GPU program on the host, and reports the faults that a GPU might hide.
#pragma once

#include "tile/data/outputs.hpp"
#include "tile/engine/module.hpp"
#include "tile/engine/variant_plan.hpp"

namespace tile {
namespace detail {

/// Lowers the variant that the call would run on a GPU, and simulates it.
TILE_API Outputs simulate_function(const Function& specialized, const Target& target, const Arguments& given);
/// Simulates `lowered`, which is a lowering of `specialized` or a changed one.
TILE_API void simulate_lowered(const Function& specialized, const Function& lowered, const Arguments& arguments);

}  // namespace detail

/// Runs the lowered GPU program thread by thread, on host memory. Throws Error at a race, a missing fence, a use of
/// data in flight, a deadlock, a divergent barrier, a bad access or a use of unwritten memory.
template <class... Args>
Outputs simulate(const PrimFunc& kernel, const Target& target, Args&&... args) {
  const Arguments arguments = Arguments::of(args...);
  return detail::simulate_function(detail::specialized_for_call(detail::function_of(kernel), target, arguments), target,
                                   arguments);
}

}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/check/simulate_impl.hpp"
#endif
