// estimate(): how long a call will take, by the cost model, and with which constants. Nothing is built or run.
#pragma once

#include <string>
#include <vector>

#include "tile/engine/module.hpp"

namespace tile {

using Configuration = std::vector<Keyword>;

/// As in "BM=128 depth=3".
TILE_API std::string describe(const Configuration& constants);

struct Estimate {
  double seconds = 0;
  std::string bound;        // what decides most of that, such as "memory" or "the tensor cores"
  Configuration constants;  // those that the compiler chooses, as this call gets them. Their names are the kernel's
};

namespace detail {
TILE_API Estimate estimate_of(const PrimFunc& kernel, const Target& target, const Arguments& arguments);
}

/// The arguments are a call's, whose memory is not touched; or only keywords, which then also give the dynamic extents
/// and integer scalars. With an explicit architecture it needs no GPU.
template <class... Args>
Estimate estimate(const PrimFunc& kernel, const Target& target, Args&&... args) {
  return detail::estimate_of(kernel, target, Arguments::of(args...));
}

}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/runtime/estimate_impl.hpp"
#endif
