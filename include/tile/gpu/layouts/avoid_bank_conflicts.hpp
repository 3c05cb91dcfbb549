// Chooses the layout of a shared tile from all the loads and stores that lowering made of it.
#pragma once

#include "tile/analysis/fragment_use.hpp"
#include "tile/analysis/warp_accesses.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/layout/standard.hpp"
#include "tile/passes/pack_memory.hpp"

namespace tile::detail {

/// Layouts that keep vectors of `count` elements whole and aligned. Those that cost no memory come first.
inline List<SharedLayout> other_layouts(const Allocate& tile, int64_t count) {
  List<SharedLayout> layouts;
  const SharedLayout& present = *tile.shared;
  // For lanes that lie several rows apart: the swizzle follows higher digits of the row.
  for (int64_t apart = 2; present.swizzle_bytes != 0 && present.digits.size() > 1 && apart <= swizzle_rows;
       apart *= 2) {
    const Digit rows = present.digits[1];
    if (rows.extent % apart != 0) break;
    SharedLayout& layout = layouts.emplace_back(present);
    layout.digits[1] = {rows.extent / apart, rows.axis, apart};
    layout.digits.insert(layout.digits.begin() + 2, {apart, rows.axis, 1});
  }
  const List<int64_t> shape = integers_of(tile.buffer->shape);
  for (int64_t padding = count;
       padding * bytes_of(tile.buffer->type) <= widest_access_bytes && 4 * padding <= shape.back(); padding *= 2)
    layouts.emplace_back(row_major_layout(shape)).digits[0].extent += padding;
  return layouts;
}

inline SharedLayout quickest_layout(const Allocate& tile, const List<WarpAccess>& accesses, int64_t count,
                                    bool may_grow) {
  const auto passes = [&](const SharedLayout& layout) {
    double sum = 0;
    for (const WarpAccess& access : accesses)
      sum += access.buffer == tile.buffer ? access.weight * static_cast<double>(bank_cost(access, layout).passes) : 0;
    return sum;
  };
  constexpr double worthwhile = 0.9;
  SharedLayout best = *tile.shared;
  double least = passes(best);
  for (const SharedLayout& layout : other_layouts(tile, count)) {
    if (!may_grow && span(layout.digits) > span(tile.shared->digits)) continue;
    if (const double cost = passes(layout); cost < worthwhile * least) best = layout, least = cost;
  }
  return best;
}

/// The shared matrices that only plain loads, stores and atomics use, with the elements of the widest of those.
inline Map<Buffer, int64_t> plainly_used_tiles(const Block& body, const SharedLayouts& fixed) {
  Map<Buffer, int64_t> widest;
  BufferSet bound;
  walk(body, [&](const Stmt& stmt) {
    for_own_accesses(stmt, [&](const Access& access, Use) {
      if (access.buffer->scope != Scope::Shared || access.indices.size() < 2 || fixed.contains(access.buffer)) return;
      if (!KindList<Let, Store, Atomic, Move, ConvertPair, WidenPair, Branch, For, Print>::holds(stmt))
        bound.insert(access.buffer);
      widest[access.buffer] = std::max(widest[access.buffer], stmt.is<Move>() ? stmt.as<Move>()->count : 1);
    });
  });
  for (const Buffer& tile : bound) widest.erase(tile);
  return widest;
}

/// Gives each shared tile that no instruction or annotation ties the layout in which its accesses need the fewest
/// passes. `fixed` has the annotations.
///
///   shared float S[32, 32], read by rows and by columns     gets rows of 33
template <GpuBackend Gpu>
struct AvoidBankConflicts {
  static constexpr Contract contract{.name = "avoid_bank_conflicts",
                                     .needs = Form::NoTileOperations | Form::NoParallelLoops};

  static Function run(const Function& function, const SharedLayouts& fixed) {
    const Function padded = laid_out(function, fixed, true);
    return fits_in_memory(padded, capabilities_of<Gpu>(function).memory) ? padded : laid_out(function, fixed, false);
  }

 private:
  static Function laid_out(const Function& function, const SharedLayouts& fixed, bool may_grow) {
    return map_launches(function, [&](const Launch& launch) {
      const Map<Buffer, int64_t> free = plainly_used_tiles(launch.body, fixed);
      if (free.empty()) return launch.body;
      const List<WarpAccess> accesses =
          WarpSampler::accesses(launch, Scope::Shared, capabilities_of<Gpu>(function).warp_width);
      return rewrite(launch.body, [&](const Stmt& stmt) -> Block {
        const auto* found = stmt.as<Allocate>();
        if (found == nullptr || !found->shared || found->pinned || !free.contains(found->buffer)) return {stmt};
        Allocate tile = *found;
        tile.shared = quickest_layout(tile, accesses, free.at(tile.buffer), may_grow);
        return {tile};
      });
    });
  }
};

}  // namespace tile::detail
