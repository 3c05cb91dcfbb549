// Whether a load of a shared tile, or of a part of one, can run asynchronously, by TMA or cp.async, and the code that
// starts it.
#pragma once

#include <numeric>

#include "tile/analysis/tile_load.hpp"
#include "tile/analysis/vector_access.hpp"
#include "tile/gpu/capabilities.hpp"
#include "tile/gpu/lower/thread_mapping.hpp"
#include "tile/gpu/schedule/find_boxes.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/layout/standard.hpp"
#include "tile/passes/bind_target.hpp"

namespace tile::detail {

/// Why TMA cannot move a box that starts at `corner`, or "".
inline std::string tensor_map_obstacle(Analyzer& analyzer, const Access& corner, const Function& function,
                                       const CopyAtom& tma) {
  const int64_t piece = tma.least_bytes / bytes_of(corner.buffer->type);
  const Exprs strides = strides_of(corner.buffer);
  if (!function.aligned_tensors) return "the tensor may be unaligned";
  if (std::ssize(strides) > tma.most_axes) return formatted("the tensor has more than {} axes", tma.most_axes);
  if (!is_literal(strides.back(), 1)) return "the tile's rows are not contiguous in the tensor";
  if (!analyzer.is_multiple(corner.indices.back(), piece))
    return formatted("the tile may not start at a multiple of {} bytes", tma.least_bytes);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!analyzer.range(analyzer.simplify(corner.buffer->shape[axis])).within({1, fast_extent_limit}))
      return "an extent may be zero or above 2^30";
    if (axis + 1 == strides.size()) break;
    if (!analyzer.is_multiple(strides[axis], piece) || analyzer.range(analyzer.simplify(strides[axis])).low < 1)
      return formatted("the tensor's rows are not a multiple of {} bytes", tma.least_bytes);
  }
  return "";
}

/// TMA's coordinates have 32 bits. One that is clamped is outside the tensor before and after.
inline Access with_small_indices(Access corner) {
  for (Expr& index : corner.indices) index = maximum(minimum(index, fast_extent_limit * 3 / 2), -fast_extent_limit);
  return corner;
}

/// How a tile is loaded without waiting.
struct AsyncPlan {
  bool by_tma = false;
  int64_t move_count = 0;    // elements per cp.async; 0 if that is not used
  std::string note{};        // for the report, if it is possible
  Optional<FoundBox> box{};  // for TMA, if the load is no plain copy
  std::string obstacle{};    // why it is not possible

  bool possible() const { return by_tma || move_count > 0; }
};

/// The last two axes of a swizzled tile are a matrix, and any before them count such matrices.
inline int64_t matrix_rows(const TileLoad& load) { return integer_of(load.shape()[load.shape().size() - 2]); }

/// Whether the part that a load fills is made of the swizzle's own blocks.
inline bool follows_swizzle(const TileLoad& load, const SharedLayout& layout) {
  const Region part = load.part();
  const auto is_cut_at = [&](size_t from_end, int64_t step) {
    const size_t axis = part.indices.size() - from_end;
    const Expr& extent = part.extents[axis];
    return extent.defined() && is_literal(part.indices[axis]) &&
           (same(extent, load.tile->shape[axis]) ||
            (integer_of(part.indices[axis]) % step == 0 && integer_of(extent) % step == 0));
  };
  return is_cut_at(1, layout.digits[0].extent) && is_cut_at(2, swizzle_rows);
}

/// Whether a row-major tile can be one box, in each stage of a ring.
inline bool suits_one_box(const Buffer& tile, const CopyAtom& tma) {
  const List<int64_t> shape = integers_of(tile->shape);
  const int64_t bytes = bytes_of(tile->type);
  return !shape.empty() && all_of(shape, [&](int64_t side) { return side <= tma.longest_side; }) &&
         shape.back() * bytes % tma.least_bytes == 0 && product(shape) * bytes % box_alignment == 0;
}

/// For a load that is no plain copy, this gives `found` too.
inline std::string tma_obstacle(Analyzer& analyzer, const TileLoad& load, const SharedLayout& layout,
                                const Function& function, const BufferSet& written, const CopyAtom& tma,
                                Optional<FoundBox>& found) {
  const bool is_one_box = load.copy && is_whole(load.copy->target) && suits_one_box(load.tile, tma) &&
                          layout == row_major_layout(integers_of(load.tile->shape));
  if (layout.swizzle_bytes == 0 && !is_one_box) return "the tile is not a matrix with rows of a multiple of 32 bytes";
  if (overlaps(written, load.source.buffer)) return "the launch also writes the tensor";
  if (load.copy && !load.copy->source.extents.back().defined())
    return "the tile's rows are not contiguous in the tensor";
  if (is_one_box) return tensor_map_obstacle(analyzer, load.copy->source, function, tma);
  if (!follows_swizzle(load, layout))
    return formatted("its part of the tile is not made of blocks of {} rows and {} bytes", swizzle_rows,
                     layout.swizzle_bytes);
  const int64_t rows = matrix_rows(load);
  if (rows > tma.longest_side && rows % swizzle_rows != 0)
    return formatted("the tile has over {} rows, and not a multiple of {}", tma.longest_side, swizzle_rows);
  if (load.copy) return tensor_map_obstacle(analyzer, load.copy->source, function, tma);
  const int64_t slab = layout.digits[0].extent;
  const BoxFinder finder(analyzer, load, slab, tma);
  if (!finder.obstacle().empty()) return finder.obstacle();
  found = finder.box();
  return tensor_map_obstacle(analyzer, found->corner_at({load.place[0], load.place[1] * slab}), function, tma);
}

/// The elements that each thread can move at once, aligned; 0 if there is no such number.
inline int64_t async_move_count(Analyzer& analyzer, const TileLoad& load, const Function& function,
                                const CopyAtom& atom) {
  const Exprs shape = load.shape();
  const Region part = load.part();
  const int64_t bytes = bytes_of(load.tile->type);
  const Variable lane = make_variable("lane");
  const int64_t aligned = part.extents.back().defined()
                              ? std::gcd(std::gcd(integer_of(shape.back()), integer_of(load.tile->shape.back())),
                                         analyzer.divisor(part.indices.back()))
                              : 1;
  for (int64_t count = power_of_two_factor(aligned, atom.most_bytes / bytes); count > 1; count /= 2) {
    const Analyzer::Scope scope(analyzer);
    analyzer.bind_range(lane, count);
    Exprs at;
    for (size_t axis = 0; axis < shape.size(); ++axis) at.emplace_back(make_variable("i"));
    at.back() = at.back() * count + lane;
    const Optional<Access> start = contiguous_start(analyzer, load.source_at(at), lane);
    if (start && aligned_count(analyzer, *start, count, function.aligned_tensors) == count &&
        never_straddles(analyzer, *start, count)) {
      return count * bytes >= atom.least_bytes ? count : 0;
    }
  }
  return bytes >= atom.least_bytes ? 1 : 0;
}

/// Without `may_use_tma`, the load need not be waited for exactly once. `written` is what the launch writes.
inline AsyncPlan plan_async(Analyzer& analyzer, const TileLoad& load, const SharedLayout& layout,
                            const Function& function, const BufferSet& written, const GpuCapabilities& gpu,
                            bool may_use_tma = true) {
  if (load.source.buffer->type != load.tile->type) return {.obstacle = "it converts"};
  if (!all_of(load.shape(), [](const Expr& extent) { return is_literal(extent); }))
    return {.obstacle = "its extents are not constant"};
  const CopyAtom* tma = may_use_tma ? gpu.copy(CopyKind::Box) : nullptr;
  Optional<FoundBox> box;
  const std::string obstacle = tma != nullptr ? tma_obstacle(analyzer, load, layout, function, written, *tma, box) : "";
  if (tma != nullptr && obstacle.empty())
    return {true, 0,
            formatted("copy runs ahead by {}{}", tma->name, box && !box->walk.empty() ? ", in its im2col mode" : ""),
            box};
  const CopyAtom& atom = *gpu.copy(CopyKind::Async);
  const int64_t count = async_move_count(analyzer, load, function, atom);
  if (count == 0) return {.obstacle = formatted("its rows are not aligned to {} bytes", atom.least_bytes)};
  return {false, count,
          formatted("copy runs ahead by {} of {} bytes{}", atom.name, count * bytes_of(load.tile->type),
                    obstacle.empty() ? "" : formatted("; it falls back from {}, because {}", tma->name, obstacle))};
}

/// `blocks` of a cluster, whose bits are in `receivers`, each copy a part of a tile for all. This one's is `part`.
struct Multicast {
  int64_t blocks = 1;
  Expr part = 0;
  Expr receivers{};
};

inline int64_t bytes_in(const Buffer& tile) { return product(integers_of(tile->shape)) * bytes_of(tile->type); }

/// For one thread to run: a box for each matrix, for each slab of the layout, and for as many rows as a box may have.
inline Stmt start_tma_boxes(const CopyAtom& tma, const TileLoad& load, const SharedLayout& layout,
                            const Optional<FoundBox>& found, const Access& barrier, const Multicast& shared = {}) {
  const Region source = found ? Region() : Region{{load.copy->source}, load.copy->source.extents};
  if (layout.swizzle_bytes == 0) {
    List<int64_t> sides;
    for (const Expr& extent : source.extents) sides.push_back(extent.defined() ? integer_of(extent) : 1);
    return TensorLoad{origin(load.tile),  with_small_indices({source.buffer, source.indices}), barrier, sides, 0, {},
                      load.copy->eviction};
  }
  const int64_t rows = matrix_rows(load) / shared.blocks;
  const int64_t slab = layout.digits[0].extent;
  int64_t box_rows = std::min(rows, tma.longest_side);
  while (rows % box_rows != 0) box_rows -= swizzle_rows;
  const Exprs shape = load.shape();
  const size_t batch_axes = shape.size() - 2;
  List<int64_t> box;
  size_t spanned = 0;
  for (const Expr& extent : source.extents) box.push_back(extent.defined() && spanned++ == batch_axes ? box_rows : 1);
  if (found) box = found->sides(box_rows);
  box.back() = slab;
  List<Variable> batch;
  while (batch.size() < batch_axes) batch.push_back(make_variable("matrix"));
  Stmt boxes = unrolled("slab", integer_of(shape.back()) / slab, [&](const Expr& column) -> Block {
    return {unrolled("part", rows / box_rows, [&](const Expr& row) -> Block {
      Exprs at = to_exprs(batch);
      at.push_back(shared.part * rows + row * box_rows);
      at.push_back(column * slab);
      return {TensorLoad{load.target_at(at), with_small_indices(found ? found->corner_at(at) : element_of(source, at)),
                         barrier, box, layout.swizzle_bytes, shared.receivers,
                         found ? Eviction::Normal : load.copy->eviction, found ? found->walk : PixelWalk(),
                         found ? found->offsets_at(at) : Exprs()}};
    })};
  });
  for (size_t axis = batch_axes; axis-- > 0;) boxes = For{batch[axis], shape[axis], {boxes}, LoopKind::Unrolled};
  return boxes;
}

/// Per-thread code that loads a tile by cp.async. A gather first looks all its indices up, so that those loads overlap.
struct AsyncMoves {
  Block arrays;
  Block look_up;
  Block start;
};

inline AsyncMoves async_moves(const Launch& launch, const TileLoad& tile, int64_t count) {
  Exprs extents = tile.shape();
  extents.back() = integer_of(extents.back()) / count;
  Block rounds = spread_over_threads(launch, extents, [&](Exprs at) -> Block {
    at.back() = at.back() * count;
    return {AsyncMove{tile.target_at(at), tile.source_at(at), count}};
  });
  constexpr int64_t most_look_ups = 32;  // for each thread, since they take registers
  // Moves that differ by constants hold no registers. With a dynamic pitch, each would keep its row's address in two.
  const bool has_fixed_pitch = all_of(strides_of(tile.source.buffer), [](const Expr& one) { return is_literal(one); });
  const int64_t most_unrolled = has_fixed_pitch ? 64 : 16;
  const int64_t moves_per_thread = ceil_div(product(integers_of(extents)), integer_of(launch.threads));
  For loop = *rounds[0].as<For>();
  if (moves_per_thread <= most_unrolled) loop.kind = LoopKind::Unrolled;
  rounds = {loop};
  AsyncMoves moves;
  Block stores;
  Block lets;
  const auto looked_up = [&](const Access& access) {
    if (moves_per_thread > most_look_ups) return access;
    const auto hoist = [&](const auto& self, const Expr& index) -> Expr {
      if (!reads_scope({index}, Scope::Global)) return index;
      if (index->op != Op::Load && !is_lazy(index->op))
        return map_args(index, [&](const Expr& arg) { return self(self, arg); });
      const Access held{make_tile("looked_up", index->type, Scope::Local, {moves_per_thread}), {loop.variable}};
      moves.arrays.emplace_back(Allocate{held.buffer});
      stores.emplace_back(Store{held, index});
      return lets.emplace_back(Let{make_variable("index", index->type), load(held)}).as<Let>()->variable;
    };
    Access plain = access;
    for (Expr& index : plain.indices) index = hoist(hoist, index);
    return plain;
  };
  const Block body = rewrite(loop.body, [&](const Stmt& stmt) -> Block {
    if (!stmt.is<AsyncMove>()) return {stmt};
    AsyncMove move = *stmt.as<AsyncMove>();
    move.source = looked_up(move.source);
    lets.emplace_back(move);
    return lets;
  });
  if (stores.empty()) return {{}, {}, rounds};
  moves.look_up = {
      For{loop.variable, loop.extent,
          rewrite(loop.body, [&](const Stmt& stmt) { return stmt.is<AsyncMove>() ? stores : Block{stmt}; }),
          LoopKind::Unrolled}};
  moves.start = {For{loop.variable, loop.extent, body, LoopKind::Unrolled}};
  return moves;
}

inline Block start_async_moves(const Launch& launch, const TileLoad& tile, int64_t count) {
  AsyncMoves moves = async_moves(launch, tile, count);
  append(moves.arrays, moves.look_up);
  append(moves.arrays, moves.start);
  return moves.arrays;
}

}  // namespace tile::detail
