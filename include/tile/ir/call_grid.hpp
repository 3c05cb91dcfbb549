// Which launches a call runs, and with how many blocks.
#pragma once

#include "tile/ir/call_expr.hpp"
#include "tile/ir/merged_launch.hpp"

namespace tile::detail {

/// A launch's grid, for the calls of a function that outlives it.
class CallGrid {
 public:
  CallGrid(const Function& function, const Stmt& launch)
      : most_(INT32_MAX / launch.as<Launch>()->cluster_size), location_(launch.location()) {
    for (const Expr& extent : launch.as<Launch>()->grid) extents_.emplace_back(function, extent);
  }

  /// The number of blocks in this call, or of clusters once they are formed.
  int64_t operator()(const Call& call) const {
    int64_t count = 1;
    bool too_many = false;
    for (const CallExpr& extent : extents_) {
      const int64_t blocks = extent(call);
      if (blocks <= 0) return 0;
      too_many = too_many || __builtin_mul_overflow(count, blocks, &count) || count > most_;
    }
    if (too_many) fail(location_, "the grid has more than {} blocks. Give each block more work", INT32_MAX);
    return count;
  }

 private:
  List<CallExpr> extents_;
  int64_t most_;
  SourceLocation location_;
};

inline int64_t block_count(const Function& function, const Call& call, const Stmt& launch) {
  return CallGrid(function, launch)(call);
}

/// The places in the body of the launches that this call runs.
inline List<size_t> launches_to_run(const Function& function, const Call& call, int64_t multiprocessors) {
  const auto blocks = [&](size_t place) { return block_count(function, call, function.body[place]); };
  List<size_t> places;
  for (size_t i = 0; i < function.body.size(); ++i)
    if (launch_runs(function, i, multiprocessors, blocks)) places.push_back(i);
  return places;
}

}  // namespace tile::detail
