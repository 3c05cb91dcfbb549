// record_timeline(): what the warpgroups of one block did, and waited for, during a run on the GPU.
#pragma once

#include "tile/engine/module.hpp"
#include "tile/runtime/timeline_data.hpp"

namespace tile {

namespace detail {
TILE_API Timeline record_kernel(const PrimFunc& kernel, const Target& target, const TimelineOptions& options,
                                const Arguments& arguments);
}

/// Builds the kernel with clock readings, runs it on the GPU and waits for it. The arguments are those of a call. With
/// only keywords, the inputs are seeded random ones, and a keyword may also give a Dyn or a Scalar its value.
template <class... Args>
Timeline record_timeline(const PrimFunc& kernel, const Target& target, const TimelineOptions& options, Args&&... args) {
  return detail::record_kernel(kernel, target, options, Arguments::of(args...));
}

}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/runtime/timeline_impl.hpp"
#endif
