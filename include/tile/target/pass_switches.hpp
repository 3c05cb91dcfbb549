// The switches of a PassContext, apart from the rest of it, so that the IR can record them.
#pragma once

namespace tile::detail {

/// What lowering may use. Each changes the code, and never the result.
struct PassSwitches {
  bool allow_warp_specialized = true;
  bool allow_tma_and_warp_specialized = true;
  bool allow_fence_proxy = true;
  bool allow_vectorize = true;
  bool allow_global_thread_synchronization = true;
  bool should_enable_aggressive_merge = true;
  bool allow_wgmma = true;
  bool operator==(const PassSwitches&) const = default;
};

}  // namespace tile::detail
