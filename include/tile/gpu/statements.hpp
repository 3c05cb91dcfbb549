// Statements that exist only between the passes for a GPU.
#pragma once

#include "tile/ir/instructions.hpp"

namespace tile::detail {

/// A copy to a tensor from a fragment that lies as an accumulator or its transpose does. Each warp sends its own part
/// by TMA, through up to `slabs` buffers of 16 lines.
struct WarpStore {
  static constexpr const char* keyword = "warp_store";
  Region source;
  Region target;
  int64_t slabs;
  bool adds = false;
  bool transposes = false;  // the accumulator's rows are the tensor's columns

  /// With fewer of a warp's columns, TMA gains nothing on transposed rows.
  static constexpr int64_t fewest_transposed = 40;
  void fields(Fields& f) {
    f.region("source", source, Use::Read);
    f.region("target", target, Use::ProxyWrite);
    f.number("slabs", slabs);
    f.flag("adds", adds);
    f.flag("transposes", transposes);
  }
};

/// Folds what the threads hold of `partials` after partial reductions of a fragment with `layout` along `axis`.
struct MergePartials {
  static constexpr const char* keyword = "merge_partials";
  Op op;
  Access partials;
  Optional<FragmentLayout> layout;
  int64_t axis;
  void fields(Fields& f) {
    f.operation("op", op);
    f.access("partials", partials, Use::Update);
    f.layout("layout", layout);
    f.number("axis", axis);
  }
};

/// The first block of the cluster adds every other block's `sums`, a whole fragment, to its own, in the order of their
/// ranks.
struct SumOverCluster {
  static constexpr const char* keyword = "sum_over_cluster";
  Region sums;
  void fields(Fields& f) { f.region("sums", sums, Use::Update); }
};

using GpuStatements = KindList<WarpStore, MergePartials, SumOverCluster>;

}  // namespace tile::detail
