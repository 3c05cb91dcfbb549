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
inline SharedLayout ring_layout(const Block& launch_body, const Buffer& tile) {
  const SharedLayouts annotated = shared_layouts(launch_body);
  if (annotated.contains(tile)) return annotated.at(tile);
  const List<int64_t> shape = integers_of(tile->shape);
  const bool swizzles = shape.size() == 2 || (shape.size() > 2 && gemm_operands(launch_body).contains(tile));
  return swizzles ? swizzled_matrices(shape, bytes_of(tile->type)) : row_major_layout(shape);
}

/// How the task can load its tile without waiting, if it is such a load.
inline AsyncPlan plan_async(const Task& task, TaskTree& tree, const Launch& launch, const Function& function,
                            const GpuCapabilities& gpu) {
  const Optional<TileLoad> load = task.as_load();
  if (!load || load->source.buffer->type != load->tile->type || !starts_by_overwriting(task.body, load->tile) ||
      overlaps(tree.written(), load->source.buffer) || reads_scope(load->source.indices, Scope::Fragment) ||
      reads_scope(load->source.indices, Scope::Shared))
    return {};
  return plan_async(tree.analyzer(), *load, ring_layout(launch.body, load->tile), function, tree.written(), gpu);
}

/// Each warp arrives once, after all its lanes: at `barrier` in this block, or in each of the cluster's `blocks`.
inline Stmt warp_arrival(const GpuCapabilities& gpu, const Expr& thread, const Access& barrier, int64_t blocks = 1) {
  const Expr lane = floor_mod(thread, gpu.warp_width);
  return PerThread{{WarpBarrier{}, Branch{less(lane, blocks), {MbarrierArrive{barrier, blocks > 1 ? lane : Expr()}}}}};
}

inline Buffer make_mbarriers(std::string name, int64_t count) {
  return make_tile(std::move(name), DType::UInt64, Scope::Shared, {count});
}

inline Stmt initialized(const Buffer& barriers, int64_t arrivals) {
  return make_loop("slot", barriers->shape[0], LoopKind::Unrolled, [&](const Expr& slot) -> Block {
    return {MbarrierInit{{barriers, {slot}}, arrivals}};
  });
}

struct Ring {
  struct Tile {
    Buffer written;  // as the kernel names it
    Buffer versions;
    SharedLayout layout;
    const Task* load = nullptr;  // if it runs asynchronously
    AsyncPlan plan{};
    Multicast multicast{};
  };

  const GpuCapabilities* gpu;
  std::string name;
  int64_t depth;
  List<Tile> tiles;
  Buffer full = make_mbarriers(name + "_full", depth);
  Buffer empty = make_mbarriers(name + "_empty", depth);
  int64_t sharing_blocks = 1;  // the cluster's, if any tile is multicast

  int64_t tma_bytes() const {
    int64_t bytes = 0;
    for (const Tile& tile : tiles) bytes += tile.plan.by_tma ? bytes_in(tile.written) : 0;
    return bytes;
  }
  bool is_only_tma() const {
    return all_of(tiles, [](const Tile& tile) { return tile.plan.by_tma; });
  }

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
    return {initialized(full, (tma_bytes() > 0 ? 1 : 0) + (is_only_tma() ? 0 : producer_warps)),
            initialized(empty, consumer_warps * sharing_blocks)};
  }

  /// TMA's bytes complete the phase themselves, so its share of the commit is made here.
  Block acquire(const Expr& thread, const Expr& version) const {
    const Stmt wait = MbarrierWait{{empty, {slot(version)}}, parity(version + depth)};
    if (tma_bytes() == 0) return {wait};
    const Stmt expect = MbarrierExpect{{full, {slot(version)}}, tma_bytes()};
    // A thread with no part in the commit holds nothing back, so the phase that it waited for could pass it by.
    if (is_only_tma()) return {PerThread{only_if(equal(thread, 0), {wait, expect})}};
    return {wait, PerThread{only_if(equal(thread, 0), {expect})}};
  }
  /// `newer_groups` of cp.async may stay in flight.
  Block commit(const Expr& thread, const Expr& version, int64_t newer_groups) const {
    if (is_only_tma()) return {};
    return {AsyncWait{newer_groups, {}}, ProxyFence{}, warp_arrival(*gpu, thread, {full, {slot(version)}})};
  }
  Block wait(const Expr& version) const {
    Block block{MbarrierWait{{full, {slot(version)}}, parity(version), origin(tiles[0].versions)}};
    for (const Tile& tile : tiles) {
      for (const Stmt& patch :
           tile.load != nullptr ? tile.load->as_load()->padding_fix_up(tile.plan.by_tma) : Block()) {
        // With these inside the branch, the iterations that need no fix-up pay for no barrier.
        Branch fix_up = *patch.as<Branch>();
        append(fix_up.then, {ProxyFence{}, Barrier{}});
        block.emplace_back(fix_up, tile.load->where);
      }
    }
    return block;
  }
  Block release(const Expr& thread, const Expr& version, bool spares_latest) const {
    RetireTiles retire{{}, spares_latest};
    for (const Tile& tile : tiles) retire.tiles.push_back(origin(tile.versions));
    return {retire, warp_arrival(*gpu, thread, {empty, {slot(version)}}, sharing_blocks)};
  }

  Block start(const Tile& tile, const Launch& role, const Expr& version) const {
    const TileLoad load = tile.load->as_load().value();
    if (!tile.plan.by_tma) {
      const AsyncMoves moves = async_moves(role, load, tile.plan.move_count);
      Block block = moves.arrays;
      append(block, {PerThread{moves.look_up}, PerThread{moves.start}, AsyncCommit{}});
      return block;
    }
    return {PerThread{
        only_if(equal(role.thread, 0), {start_tma_boxes(*gpu->copy(CopyKind::Box), load, tile.layout, tile.plan.box,
                                                        {full, {slot(version)}}, tile.multicast)})}};
  }
};

}  // namespace tile::detail
