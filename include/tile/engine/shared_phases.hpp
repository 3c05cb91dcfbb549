// The passes that every target starts and ends with.
#pragma once

#include "tile/engine/pass_runner.hpp"
#include "tile/passes/bind_target.hpp"
#include "tile/passes/expand_line_operations.hpp"
#include "tile/passes/legalize_frontend.hpp"
#include "tile/passes/limit_unrolling.hpp"
#include "tile/passes/lower_l2_persistence.hpp"
#include "tile/passes/narrow_indices.hpp"
#include "tile/passes/number_blocks.hpp"
#include "tile/passes/restrict_tensors.hpp"
#include "tile/passes/simplify.hpp"
#include "tile/passes/split_at_grid_barriers.hpp"
#include "tile/passes/stream_folds.hpp"
#include "tile/passes/unpack_nibbles.hpp"
#include "tile/passes/use_assumptions.hpp"

namespace tile::detail {

inline void bind_to_target(PassRunner& run, const Target& target, const Capabilities& capabilities) {
  run(UseAssumptions());
  run(ExpandLineOperations(), capabilities.has_layouts);
  run(StreamFolds(), capabilities.most_held_per_thread);
  run(UnpackNibbles());
  run(BindTarget(), target, capabilities);
  run(LowerL2Persistence(), capabilities.l2_persistence);
}

inline void make_loops_plain(PassRunner& run, const Capabilities& capabilities) {
  if (capabilities.no_grid_barrier != nullptr) run(SplitAtGridBarriers(), capabilities.no_grid_barrier);
  run(LegalizeFrontend());
  run(Simplify());
}

inline void prepare_for_printing(PassRunner& run, const Capabilities& capabilities) {
  run(NarrowIndices(), capabilities);
  run(NumberBlocks());
  run(LimitUnrolling(), capabilities);
  run(RestrictTensors());
}

}  // namespace tile::detail
