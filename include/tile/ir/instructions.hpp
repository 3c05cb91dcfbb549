// GPU instructions as typed statements. The CUDA printer spells them and the simulator executes them.
#pragma once

#include "tile/ir/build.hpp"

namespace tile::detail {

inline void eviction_field(Fields& f, Eviction& eviction) { f.word("evict", eviction, {"normal", "first", "last"}); }

/// Moves `count` neighbouring elements as one access, aligned to its size, between memory and registers.
struct Move {
  static constexpr const char* keyword = "move";
  Access target;
  Access source;
  int64_t count;

  void fields(Fields& f) {
    f.access("target", target, Use::Write);
    f.access("source", source, Use::Read);
    f.number("count", count);
  }
};

/// Rounds two floats into two neighbouring narrow registers.
struct ConvertPair {
  static constexpr const char* keyword = "convert_pair";
  Access target;
  Expr low;
  Expr high;

  void fields(Fields& f) {
    f.access("target", target, Use::Write);
    f.value("low", low);
    f.value("high", high);
  }
};

/// Divides each float of one array of registers by its counterpart in another, correctly rounded.
struct DivideAll {
  static constexpr const char* keyword = "divide_all";
  Access values;
  Access divisors;
  int64_t count = 0;

  void fields(Fields& f) {
    f.access("values", values, Use::Update);
    f.access("divisors", divisors, Use::Read);
    f.number("count", count);
  }
};

/// Two unsigned fields of `word`, each less `offset`, as floats x in two neighbouring 16-bit registers. Fields of 4
/// bits start at bits 0 and 16. Those of 8 are the two low bytes, and their offset is 0 or 128. The halves of `scale`
/// and `scale_rest` are such floats too, and make the result x * scale, or fma(x, scale, x * scale_rest). Those of
/// `zero` are first taken from x.
struct WidenPair {
  static constexpr const char* keyword = "widen_pair";
  Access target;
  Expr word;
  int64_t offset;
  int64_t bits = 4;
  Expr scale{};
  Expr scale_rest{};
  Expr zero{};
  bool floats = false;  // the fields are float4_e2m1
  void fields(Fields& f) {
    f.access("target", target, Use::Write);
    f.value("word", word);
    f.number("offset", offset);
    f.option("bits", bits, 4);
    f.value("scale", scale);
    f.value("scale_rest", scale_rest);
    f.value("zero", zero);
    f.flag("floats", floats);
  }
};

/// cp.async: starts a Move from a tensor to shared memory. Where `inside` is false it writes zeros and reads nothing.
/// It takes no eviction hint, since CUDA 13.0 can assemble that into an illegal instruction.
struct AsyncMove {
  static constexpr const char* keyword = "async_move";
  Access target;
  Access source;
  int64_t count;
  Expr inside{};

  void fields(Fields& f) {
    f.access("target", target, Use::StartWrite);
    f.access("source", source, Use::Read);
    f.number("count", count);
    f.value("inside", inside);
  }
};

/// Closes a group of this thread's AsyncMoves.
struct AsyncCommit {
  static constexpr const char* keyword = "async_commit";
  void fields(Fields& /*f*/) {}
};

/// Waits until at most `pending` of this thread's groups are in flight. `tiles` are those that the groups write.
struct AsyncWait {
  static constexpr const char* keyword = "async_wait";
  int64_t pending;
  List<Access> tiles;

  void fields(Fields& f) {
    f.number("pending", pending);
    f.accesses("tiles", tiles, Use::FinishWrite);
  }
};

/// Arrives at the mbarrier once all of this thread's earlier AsyncMoves have landed. The thread does not wait.
struct AsyncArrive {
  static constexpr const char* keyword = "async_arrive";
  Access barrier;
  void fields(Fields& f) { f.access("barrier", barrier, Use::Read); }
};

/// ldmatrix and stmatrix: a warp moves `count` 8x8 matrices of 16-bit elements. Lane 8m + r gives the address of row r
/// of matrix m; lane l holds elements 2(l % 4) and the next of row l / 4, or of that column if `transposed`.
struct MoveMatrices {
  static constexpr const char* keyword = "move_matrices";
  Access registers;
  Access row;
  int64_t count;
  bool transposed = false;
  bool stores = false;

  void fields(Fields& f) {
    f.flag("stores", stores);
    f.access("registers", registers, stores ? Use::Read : Use::Write);
    f.access("row", row, stores ? Use::Write : Use::Read);
    f.number("count", count);
    f.flag("transposed", transposed);
  }
};

/// mma.sync.m16n8: one warp's MMA, 32 bytes of operands or 8 doubles deep, into four sums per lane.
struct WarpMma {
  static constexpr const char* keyword = "warp_mma";
  Access accumulator;
  Access a;
  Access b;

  void fields(Fields& f) {
    f.access("accumulator", accumulator, Use::Update);
    f.access("a", a, Use::Read);
    f.access("b", b, Use::Read);
  }
};

/// Makes this thread's earlier stores to shared memory visible to the tensor cores and the copy engine.
struct ProxyFence {
  static constexpr const char* keyword = "proxy_fence";
  void fields(Fields& /*f*/) {}
};

struct MbarrierInit {
  static constexpr const char* keyword = "mbarrier_init";
  Access barrier;
  int64_t arrivals;

  void fields(Fields& f) {
    f.access("barrier", barrier, Use::Write);
    f.number("arrivals", arrivals);
  }
};

/// Holds the phase open until `bytes` more have landed, and may arrive as well.
struct MbarrierExpect {
  static constexpr const char* keyword = "mbarrier_expect";
  Access barrier;
  int64_t bytes;
  bool arrives = true;

  void fields(Fields& f) {
    f.access("barrier", barrier, Use::Read);
    f.number("bytes", bytes);
    f.flag("arrives", arrives);
  }
};

/// Counts `bytes` as landed, though nothing is copied: in this block, or in each of the cluster's whose bit is set.
struct MbarrierComplete {
  static constexpr const char* keyword = "mbarrier_complete";
  Access barrier;
  Expr bytes;
  Expr receivers{};

  void fields(Fields& f) {
    f.access("barrier", barrier, Use::ProxyRead);
    f.value("bytes", bytes);
    f.value("receivers", receivers);
  }
};

/// Arrives at the barrier in this block, or in the cluster's block `rank`.
struct MbarrierArrive {
  static constexpr const char* keyword = "mbarrier_arrive";
  Access barrier;
  Expr rank{};
  List<Access> released{};  // rings of which it hands a stage back to the copy engine

  void fields(Fields& f) {
    f.access("barrier", barrier, Use::Read);
    f.value("rank", rank);
    f.accesses("released", released, Use::Name);
  }
};

/// Waits until the phase of that parity is complete. Counting as a read of `tile` keeps the tile's next refill, and so
/// the barrier's next phase, behind every thread's wait.
struct MbarrierWait {
  static constexpr const char* keyword = "mbarrier_wait";
  Access barrier;
  Expr parity;
  Access tile{};
  List<Access> acquired{};  // rings of which the wait hands over a stage, that no earlier access can still meet

  void fields(Fields& f) {
    f.access("barrier", barrier, Use::Read);
    f.value("parity", parity);
    f.optional_access("tile", tile, Use::Read);
    f.accesses("acquired", acquired, Use::Name);
  }
};

/// TMA's im2col mode, for a tensor of [images, spatial axes..., channels]. A box's rows are then windows, whose corners
/// go by `steps` from `lower` to the axis's last element plus `upper`, the last axis fastest, and on to the next image.
/// An axis that is too short for even one window has one all the same. Each list has an entry for each spatial axis.
struct PixelWalk {
  List<int64_t> lower{};
  List<int64_t> upper{};
  List<int64_t> steps{};

  bool empty() const { return steps.empty(); }
  bool operator==(const PixelWalk&) const = default;
};

/// What the driver needs, beside the tensor's address, extents and strides, to encode a TMA descriptor.
struct TensorMap {
  Buffer tensor;
  List<int64_t> box;  // per axis of the tensor
  int64_t swizzle_bytes;
  PixelWalk walk{};       // with one, `box` is [1..., windows, channels]
  int64_t cut_axis = -1;  // along which the box is only as long as what the tensor has of its last whole box

  /// Of the box, in terms of the tensor's extents.
  Exprs sides() const {
    Exprs all = to_exprs(box);
    if (cut_axis >= 0) all[cut_axis] = floor_mod(tensor->shape[cut_axis] - 1, box[cut_axis]) + 1;
    return all;
  }
  bool operator==(const TensorMap&) const = default;
};

/// A box lies in shared memory at a multiple of this many bytes.
inline constexpr int64_t box_alignment = 128;

/// TMA: starts copying a box, padded with zeros, to shared memory. Its bytes count on `barrier` when they land.
struct TensorLoad {
  static constexpr const char* keyword = "tensor_load";
  Access target;
  Access corner;  // keeps one index per axis when other accesses are flattened
  Access barrier;
  List<int64_t> box;
  int64_t swizzle_bytes;

  Expr receivers{};  // if defined, the same happens in each block of the cluster whose bit is set
  Eviction eviction = Eviction::Normal;
  PixelWalk walk{};
  Exprs offsets{};  // of the pixel that is read from each window of the walk, of which `corner` is the first
  int64_t cut_axis = -1;
  TensorMap map() const { return {corner.buffer, box, swizzle_bytes, walk, cut_axis}; }
  void fields(Fields& f) {
    f.access("target", target, Use::ProxyWrite);
    f.access("corner", corner, Use::Read);
    f.access("barrier", barrier, Use::ProxyRead);
    f.numbers("box", box);
    f.number("swizzle", swizzle_bytes);
    f.value("receivers", receivers);
    eviction_field(f, eviction);
    f.numbers("lower", walk.lower);
    f.numbers("upper", walk.upper);
    f.numbers("steps", walk.steps);
    f.values("offsets", offsets);
    f.option("cut_axis", cut_axis, -1);
  }
};

/// TMA: asks for a box to be brought into L2. Nothing waits for it, and it changes no value.
struct TensorPrefetch {
  static constexpr const char* keyword = "tensor_prefetch";
  Access corner;
  List<int64_t> box;
  int64_t swizzle_bytes;
  int64_t cut_axis = -1;
  TensorMap map() const { return {corner.buffer, box, swizzle_bytes, {}, cut_axis}; }
  void fields(Fields& f) {
    f.access("corner", corner, Use::Name);
    f.numbers("box", box);
    f.number("swizzle", swizzle_bytes);
    f.option("cut_axis", cut_axis, -1);
  }
};

/// TMA: starts copying zeros to the last `count` of a box's `elements` in shared memory. Their bytes count as a
/// TensorLoad's do.
struct BulkClear {
  static constexpr const char* keyword = "bulk_clear";
  static constexpr int64_t most_bytes = 32768;
  Access target;
  Access barrier;
  int64_t elements;
  Expr count;
  Expr receivers{};
  bool seldom = false;  // it does not run in every iteration

  void fields(Fields& f) {
    f.access("target", target, Use::ProxyWrite);
    f.access("barrier", barrier, Use::ProxyRead);
    f.number("elements", elements);
    f.value("count", count);
    f.value("receivers", receivers);
    f.flag("seldom", seldom);
  }
};

/// TMA: starts copying a box from shared memory. What falls outside the tensor is dropped.
struct TensorStore {
  static constexpr const char* keyword = "tensor_store";
  Access source;
  Access corner;
  List<int64_t> box;
  int64_t swizzle_bytes;
  bool adds = false;  // atomically, in place of overwriting
  Eviction eviction = Eviction::Normal;
  TensorMap map() const { return {corner.buffer, box, swizzle_bytes}; }
  void fields(Fields& f) {
    f.flag("adds", adds);
    f.access("source", source, Use::ProxyRead);
    f.access("corner", corner, Use::ProxyWrite);
    f.numbers("box", box);
    f.number("swizzle", swizzle_bytes);
    eviction_field(f, eviction);
  }
};

/// Closes a group of this thread's TensorStores.
struct StoreCommit {
  static constexpr const char* keyword = "store_commit";
  void fields(Fields& /*f*/) {}
};

/// Waits until at most `pending` of this thread's groups are still reading shared memory.
struct StoreWait {
  static constexpr const char* keyword = "store_wait";
  int64_t pending;
  void fields(Fields& f) { f.number("pending", pending); }
};

/// A whole warp comes here, and one lane, always the same, runs `body`. Unlike a test of the lane's number, this tells
/// the compiler that TMA's operands need no gathering from the others.
struct OneLane {
  static constexpr const char* keyword = "one_lane";
  Block body{};
  void fields(Fields& f) { f.block("body", body); }
};

/// A Barrier for one warp.
struct WarpBarrier {
  static constexpr const char* keyword = "warp_barrier";
  void fields(Fields& /*f*/) {}
};

/// Waits for every thread of the cluster, and shows them each other's new mbarriers, or all their stores.
struct ClusterBarrier {
  static constexpr const char* keyword = "cluster_barrier";
  bool orders_memory = false;
  void fields(Fields& f) { f.flag("orders_memory", orders_memory); }
};

/// A store to a shared tile in the cluster's block `rank`. With a `barrier` it is asynchronous, and its bytes count on
/// that block's.
struct ClusterStore {
  static constexpr const char* keyword = "cluster_store";
  Access target;
  Expr value;
  Expr rank;
  Access barrier{};
  void fields(Fields& f) {
    f.value("value", value);
    f.optional_access("barrier", barrier, Use::Read);
    f.access("target", target, Use::Write);
    f.value("rank", rank);
  }
};

/// Starts a Move of 32-bit registers to a shared tile in the cluster's block `rank`. Its bytes count on that block's
/// `barrier`.
struct ClusterMove {
  static constexpr const char* keyword = "cluster_move";
  Access target;
  Access source;
  int64_t count;
  Expr rank;
  Access barrier;
  void fields(Fields& f) {
    f.access("target", target, Use::Write);
    f.access("source", source, Use::Read);
    f.number("count", count);
    f.value("rank", rank);
    f.access("barrier", barrier, Use::Read);
  }
};

/// Does nothing, but the compiler must hold these 16-bit registers as they are, and not what it has widened them to.
struct KeepPacked {
  static constexpr const char* keyword = "keep_packed";
  List<Access> registers;
  void fields(Fields& f) { f.accesses("registers", registers, Use::Read); }
};

/// Warpgroup ping-pong ordering. The block's first `groups` warpgroups hand round the turn to issue MMAs, through named
/// barriers. Each waits for it here, or `passes` it to the next.
struct TakeTurn {
  static constexpr const char* keyword = "take_turn";
  int64_t groups;
  bool passes;
  void fields(Fields& f) {
    f.number("groups", groups);
    f.flag("passes", passes);
  }
};

/// setmaxnreg: a warpgroup gives registers back to the block, or waits for more.
struct SetRegisters {
  static constexpr const char* keyword = "set_registers";
  int64_t count;
  bool grows;
  void fields(Fields& f) {
    f.number("count", count);
    f.flag("grows", grows);
  }
};

/// Waits until the stream's previous launch is complete. Unless it `holds_next`, it first does an AdmitNextLaunch.
struct AwaitPreviousLaunch {
  static constexpr const char* keyword = "await_previous_launch";
  bool holds_next = false;
  void fields(Fields& f) { f.flag("holds_next", holds_next); }
};

/// The stream's next launch may start once every block has come here or ended.
struct AdmitNextLaunch {
  static constexpr const char* keyword = "admit_next_launch";
  void fields(Fields& /*f*/) {}
};

/// If `when` holds, stores a 64-bit word: `event` above the 32 low bits of the multiprocessor's clock. It is one
/// predicated store and no branch, so it may stand among MMAs that are in flight.
struct Timestamp {
  static constexpr const char* keyword = "timestamp";
  Access target;
  int64_t event;
  Expr when;
  void fields(Fields& f) {
    f.access("target", target, Use::Write);
    f.number("event", event);
    f.value("when", when);
  }
};

/// Adds `count` neighbouring floats in registers to a tensor, each atomically, as one aligned access.
struct AtomicAddVector {
  static constexpr const char* keyword = "atomic_add_vector";
  Access target;
  Access source;
  int64_t count;
  void fields(Fields& f) {
    f.access("target", target, Use::Update);
    f.access("source", source, Use::Read);
    f.number("count", count);
  }
};

/// wgmma.fence: orders ordinary uses of `registers` before the WarpgroupMmas that follow.
struct WarpgroupFence {
  static constexpr const char* keyword = "warpgroup_fence";
  List<Access> registers;  // the accumulator, and A if that is in registers
  bool refreshes = false;  // A is first written again, with its own values

  void fields(Fields& f) {
    f.accesses("registers", registers, Use::Update);
    f.flag("refreshes", refreshes);
  }
};

/// wgmma.mma_async.m64nN: four warps start an MMA, 32 bytes deep. Shared operands are found through their
/// descriptors alone; `a` then only names the tile, as `b` does. Without a descriptor, `a` is 16 bytes of registers.
struct WarpgroupMma {
  static constexpr const char* keyword = "warpgroup_mma";
  Access accumulator;
  Access a;
  Access b;
  Expr a_descriptor;
  Expr b_descriptor;
  Expr accumulates;  // false overwrites
  int64_t columns;
  bool a_mn_major;
  bool b_mn_major;

  void fields(Fields& f) {
    f.access("accumulator", accumulator, Use::Update);
    f.access("a", a, Use::ProxyRead);
    f.access("b", b, Use::ProxyRead);
    f.value("a_descriptor", a_descriptor);
    f.value("b_descriptor", b_descriptor);
    f.value("accumulates", accumulates);
    f.number("columns", columns);
    f.flag("a_mn_major", a_mn_major);
    f.flag("b_mn_major", b_mn_major);
  }
};

struct WarpgroupCommit {
  static constexpr const char* keyword = "warpgroup_commit";
  void fields(Fields& /*f*/) {}
};

/// Waits until at most `pending` groups are in flight. Up to here the others used `operands`, tiles and registers.
struct WarpgroupWait {
  static constexpr const char* keyword = "warpgroup_wait";
  int64_t pending;
  List<Access> operands;
  Access after{};  // a few floats that are to be computed first, while the MMAs still run
  void fields(Fields& f) {
    f.number("pending", pending);
    f.optional_access("after", after, Use::Read);
    f.accesses("operands", operands, Use::Read);
  }
};

using GpuInstructions =
    KindList<Move, ConvertPair, DivideAll, WidenPair, OneLane, ClusterStore, ClusterMove, KeepPacked, TakeTurn,
             AsyncMove, AsyncCommit, AsyncWait, AsyncArrive, MoveMatrices, WarpMma, ProxyFence, MbarrierInit,
             MbarrierExpect, MbarrierArrive, MbarrierWait, TensorLoad, BulkClear, TensorStore, StoreCommit, StoreWait,
             WarpBarrier, ClusterBarrier, SetRegisters, AwaitPreviousLaunch, AdmitNextLaunch, Timestamp,
             AtomicAddVector, WarpgroupFence, WarpgroupMma, WarpgroupCommit, WarpgroupWait, TensorPrefetch,
             MbarrierComplete>;

}  // namespace tile::detail
