// What a back end decides for one gemm. The instruction and the layouts follow from it and from the operands' types.
#pragma once

#include "tile/ir/stmt.hpp"

namespace tile::detail {

/// The threads that issue a matrix multiply-accumulate (MMA) instruction together.
enum class MmaScope : uint8_t { Unchosen, Warp, Warpgroup, Thread };

struct GemmPlan {
  MmaScope scope = MmaScope::Unchosen;
  int64_t row_warps = 1;
  int64_t column_warps = 1;
  bool left_in_flight = false;  // a later statement waits for its wgmma, or issues its last mma.sync
  bool swapped = false;         // the accumulator holds the transpose of a * b, as in C^T = B^T A^T

  void fields(Fields& f) {
    f.word("instruction", scope, {"unchosen", "warp_mma", "warpgroup_mma", "thread_fma"});
    f.option("row_warps", row_warps, 1);
    f.option("column_warps", column_warps, 1);
    f.flag("left_in_flight", left_in_flight);
    f.flag("swapped", swapped);
  }
};

}  // namespace tile::detail
