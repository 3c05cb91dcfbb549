// A schedule's pipeline as a ring buffer in shared memory: a version of its tiles and two mbarriers for each stage, and
// the code of its four points. The producer acquires and commits a stage, and consumers wait for and release it.
#pragma once

#include "tile/analysis/fragment_use.hpp"
#include "tile/analysis/overwrites.hpp"
#include "tile/gpu/layouts/infer_shared_layouts.hpp"
#include "tile/gpu/schedule/block_cluster.hpp"
#include "tile/gpu/schedule/warp_schedule.hpp"
#include "tile/layout/standard.hpp"

namespace tile::detail {

/// The layout that the tile has, or that TMA and the tensor cores would want.
inline SharedLayout ring_layout(const Block& launch_body, const Buffer& tile, const GpuCapabilities& gpu) {
  const SharedLayouts annotated = shared_layouts(launch_body);
  if (annotated.contains(tile)) return annotated.at(tile);
  const List<int64_t> shape = integers_of(tile->shape);
  const bool is_few_rows =
      shape.size() == 2 && shape[0] < swizzle_rows && suits_one_box(tile, *gpu.copy(CopyKind::Box));
  const bool swizzles = (shape.size() == 2 && !is_few_rows) || gemm_operands(launch_body).contains(tile);
  return swizzles ? swizzled_matrices(shape, bytes_of(tile->type)) : row_major_layout(shape);
}

/// How the task, which is a load, can run without waiting. The consumer does any padding fix-up, so it must know where
/// the tile lies.
inline AsyncPlan plan_async(const Task& task, const TaskTree& tree, const Launch& launch, const Function& function,
                            const GpuCapabilities& gpu) {
  const TileLoad load = task.as_load().value();
  if (overlaps(tree.written(), load.source.buffer)) return {.obstacle = "the launch writes the tensor"};
  if (reads_scope(load.source.indices, Scope::Fragment) || reads_scope(load.source.indices, Scope::Shared))
    return {.obstacle = "its place depends on what the loop computes"};
  AsyncPlan plan =
      plan_async(tree.analyzer(), load, ring_layout(launch.body, load.tile, gpu), function, tree.written(), gpu);
  if (plan.possible() && !load.padding_fix_up(plan.by_tma).empty() && !tree.inputs_of(task.body).state.empty())
    return {.obstacle = "it pads, and its place depends on a Var"};
  return plan;
}

/// Each warp arrives once, after all its lanes: at `barrier` in this block, or in each of the cluster's `blocks`.
inline Stmt warp_arrival(const GpuCapabilities& gpu, const Expr& thread, const Access& barrier, int64_t blocks = 1,
                         const List<Access>& released = {}) {
  const Expr lane = floor_mod(thread, gpu.warp_width);
  return PerThread{
      {WarpBarrier{}, Branch{less(lane, blocks), {MbarrierArrive{barrier, blocks > 1 ? lane : Expr(), released}}}}};
}

inline Buffer make_mbarriers(std::string_view name, int64_t count) {
  return make_tile(name, DType::UInt64, Scope::Shared, {count});
}

inline Stmt initialized(const Buffer& barriers, int64_t arrivals) {
  return make_loop("slot", barriers->shape[0], LoopKind::Unrolled, [&](const Expr& slot) -> Block {
    return {MbarrierInit{{barriers, {slot}}, arrivals}};
  });
}

/// The full barrier counts TMA's bytes, an arrival of each thread once its cp.async have landed, and one of each warp
/// after its ordinary stores. So only those need the commit.
struct Ring {
  struct Tile {
    Buffer written;  // as the kernel names it
    Buffer versions;
    SharedLayout layout;
  };
  /// An asynchronous load of a tile or a part of one.
  struct Load {
    const Task* task;
    const Task* scope;
    size_t tile;
    AsyncPlan plan;
    Multicast multicast{};
  };

  const GpuCapabilities* gpu;
  std::string name;
  int64_t depth;
  List<Tile> tiles{};
  List<Load> loads{};
  bool has_stores = false;  // the producer's threads write some tile themselves
  Buffer full = make_mbarriers(name + "_full", depth);
  Buffer empty = make_mbarriers(name + "_empty", depth);
  int64_t sharing_blocks = 1;  // the cluster's, if any tile is multicast

  bool has_tma() const {
    return any_of(loads, [](const Load& load) { return load.plan.by_tma; });
  }
  bool has_moves() const {
    return any_of(loads, [](const Load& load) { return !load.plan.by_tma; });
  }
  bool is_only_tma() const { return !has_stores && !has_moves(); }

  Expr slot(const Expr& version) const { return floor_mod(version, depth); }
  Expr parity(const Expr& version) const { return floor_mod(floor_div(version, depth), 2); }

  Block declarations() const {
    Block block;
    for (const Tile& tile : tiles)
      block.emplace_back(
          Allocate{.buffer = tile.versions, .shared = stacked_layout(tile.layout, depth), .pinned = true});
    for (const Buffer& barriers : {full, empty})
      block.emplace_back(Allocate{.buffer = barriers, .pinned = true, .self_ordered = true});
    return block;
  }
  Block initialization(int64_t producer_warps, int64_t consumer_warps) const {
    return {initialized(full, (has_tma() ? 1 : 0) +
                                  producer_warps * ((has_moves() ? gpu->warp_width : 0) + (has_stores ? 1 : 0))),
            initialized(empty, consumer_warps * sharing_blocks)};
  }

  /// If the role `holds_none` of the earlier versions, its accesses to those need no barrier any more.
  Block acquire(const Task& scope, const Expr& thread, const Expr& version, bool holds_none) const {
    MbarrierWait wait{{empty, {slot(version)}}, parity(version + depth)};
    for (const Tile& tile : has_stores&& holds_none ? tiles : List<Tile>())
      wait.acquired.push_back(origin(tile.versions));
    if (!has_tma()) return {wait};
    int64_t bytes = 0;
    for (const Load& load : loads)
      bytes += load.scope == &scope && load.plan.by_tma ? load.task->as_load()->bytes() : 0;
    const Stmt expect = MbarrierExpect{{full, {slot(version)}}, bytes};
    // A thread with no part in the commit holds nothing back, so the phase that it waited for could pass it by.
    if (is_only_tma()) return {PerThread{only_if(equal(thread, 0), {wait, expect})}};
    return {wait, PerThread{only_if(equal(thread, 0), {expect})}};
  }
  /// Follows the last load of a version.
  Block end_loads(const Expr& version) const {
    return has_moves() ? Block{AsyncArrive{{full, {slot(version)}}}} : Block();
  }
  Block commit(const Expr& thread, const Expr& version) const {
    return has_stores ? Block{ProxyFence{}, warp_arrival(*gpu, thread, {full, {slot(version)}})} : Block();
  }
  Block wait(const Task& scope, const Expr& version) const {
    Block block{MbarrierWait{{full, {slot(version)}}, parity(version), origin(tiles[0].versions)}};
    if (has_moves()) block.emplace_back(ProxyFence{});
    for (const Load& load : loads) {
      for (const Stmt& patch :
           load.scope == &scope ? load.task->as_load()->padding_fix_up(load.plan.by_tma) : Block()) {
        // With these inside the branch, the iterations that need no fix-up pay for no barrier.
        Branch fix_up = *patch.as<Branch>();
        append(fix_up.then, {ProxyFence{}, Barrier{}});
        block.emplace_back(fix_up, load.task->where);
      }
    }
    return block;
  }
  Block release(const Expr& thread, const Expr& version, bool spares_latest) const {
    RetireTiles retire{{}, spares_latest};
    for (const Tile& tile : tiles) retire.tiles.push_back(origin(tile.versions));
    return {retire, warp_arrival(*gpu, thread, {empty, {slot(version)}}, sharing_blocks,
                                 has_tma() ? retire.tiles : List<Access>())};
  }

  Block start(const Load& own, const Launch& role, const Expr& version) const {
    const TileLoad load = own.task->as_load().value();
    if (!own.plan.by_tma) {
      const AsyncMoves moves = async_moves(role, load, own.plan.move_count);
      Block block = moves.arrays;
      append(block, {PerThread{moves.look_up}, PerThread{moves.start}});
      return block;
    }
    return {PerThread{
        only_if(equal(role.thread, 0), {start_tma_boxes(*gpu->copy(CopyKind::Box), load, tiles[own.tile].layout,
                                                        own.plan.box, {full, {slot(version)}}, own.multicast)})}};
  }
};

}  // namespace tile::detail
