// Gives a gemm's shared tiles the extents that its instruction wants, such as 80 for attention heads of 72.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/analysis/fragment_use.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

class OperandPadder {
 public:
  OperandPadder(const Launch& launch, const GpuCapabilities& gpu, List<Note>& report)
      : launch_(launch), gpu_(gpu), report_(report), annotated_(shared_layouts(launch.body)) {}

  Block result() {
    const Block deepened = rewrite(launch_.body, [&](const Stmt& stmt) {
      return stmt.is<Gemm>() ? Block{padded(*stmt.as<Gemm>(), stmt.location())} : Block{stmt};
    });
    BufferMap tiles;
    for (const auto& [tile, shape] : shapes_) {
      BufferNode node = *tile;
      node.shape = to_exprs(shape);
      tiles[tile] = make_buffer(std::move(node));
    }
    const Block filled = rewrite(deepened, [&](const Stmt& stmt) -> Block {
      if (const auto* tile = stmt.as<Allocate>(); tile != nullptr && tiles.contains(tile->buffer)) {
        if (all_of(writers_of(tile->buffer), is_load)) return {stmt};
        return {stmt, Fill{whole(tiles.at(tile->buffer)), number(tile->buffer->type, 0)}};
      }
      if (!is_load(stmt) || !tiles.contains(stmt.as<Copy>()->target.buffer)) return {stmt};
      Copy copy = *stmt.as<Copy>();
      copy.target.extents = tiles.at(copy.target.buffer)->shape;
      for (size_t axis = 0; axis < 2; ++axis)
        copy.source.extents[axis_of(copy.source, axis)] = copy.target.extents[axis];
      return {copy};
    });
    return tiles.empty() ? launch_.body : replace_buffers(filled, tiles);
  }

 private:
  /// Whether it copies from a tensor to all of a shared matrix.
  static bool is_load(const Stmt& stmt) {
    const auto* copy = stmt.as<Copy>();
    return copy != nullptr && copy->source.buffer->scope == Scope::Global && is_whole(copy->target);
  }
  /// The buffer's axis that the region's `own` runs along.
  static size_t axis_of(const Region& region, size_t own) {
    size_t axis = 0;
    while (!region.extents[axis].defined() || own-- > 0) ++axis;
    return axis;
  }
  Block writers_of(const Buffer& tile) const {
    Block writers;
    walk(launch_.body, [&](const Stmt& stmt) {
      const bool is_leaf = !has_blocks(stmt) || KindList<ParallelFor, PerThread>::holds(stmt);
      if (is_leaf && !stmt.is<Allocate>() && effects_of({stmt}).written.contains(tile)) writers.push_back(stmt);
    });
    return writers;
  }

  /// A load can only be widened past its tensor's end, where it finds zeros. Any other way to fill the tile from a
  /// tensor would no longer fill all of it, and so could not run ahead.
  bool can_pad(const Region& operand, size_t axis) const {
    const Buffer& tile = operand.buffer;
    if (tile->scope != Scope::Shared || tile->shape.size() != 2 || !is_whole(operand) || annotated_.contains(tile))
      return false;
    return all_of(writers_of(tile), [&](const Stmt& stmt) {
      if (!is_load(stmt))
        return !is_pipelined(tile) ||
               !any_of(effects_of({stmt}).read, [](const Buffer& read) { return read->scope == Scope::Global; });
      const Copy& copy = *stmt.as<Copy>();
      const size_t along = axis_of(copy.source, axis);
      return !copy.pad.defined() && is_literal(copy.source.indices[along], 0) &&
             same(copy.source.extents[along], copy.source.buffer->shape[along]);
    });
  }
  /// Whether a Pipelined loop writes the tile.
  bool is_pipelined(const Buffer& tile) const {
    bool found = false;
    walk(launch_.body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      found = found ||
              (loop != nullptr && loop->kind == LoopKind::Pipelined && effects_of(loop->body).written.contains(tile));
    });
    return found;
  }

  void pad(const Buffer& tile, size_t axis, int64_t extent, SourceLocation where) {
    shapes_.insert(tile, integers_of(tile->shape));
    shapes_[tile][axis] = std::max(shapes_[tile][axis], extent);
    report_.push_back({where, formatted("`{}` is padded with zeros from {} to {} {}, for the tensor cores", tile->name,
                                        integer_of(tile->shape[axis]), extent, axis == 0 ? "rows" : "columns")});
  }

  Gemm padded(Gemm gemm, SourceLocation where) {
    const MatrixAtom* atom = gpu_.atom_for(gemm, MmaScope::Warpgroup);
    if (atom == nullptr || integer_of(launch_.threads) % gpu_.warpgroup_threads() != 0 ||
        gemm.rows() % (atom->piece->rows * gpu_.warpgroup_warps) != 0 || gemm.columns() % atom->piece->columns != 0)
      atom = gpu_.atom_for(gemm, MmaScope::Warp);
    if (atom == nullptr || integer_of(launch_.threads) < gpu_.warp_width) return gemm;

    const std::array<size_t, 2> depth_axes{gemm.transpose_a ? 0U : 1U, gemm.transpose_b ? 1U : 0U};
    const int64_t columns = gemm.columns();
    const int64_t narrowest_slab = 2 * swizzle_piece_bytes / bytes_of(gemm.b.buffer->type);
    const bool widens = atom->asynchronous && atom->mn_major && !gemm.transpose_b && columns % narrowest_slab != 0 &&
                        can_pad(gemm.b, 1);
    if (!atom->divides_depth(gemm)) {
      if (!can_pad(gemm.a, depth_axes[0]) || !can_pad(gemm.b, depth_axes[1])) return gemm;
      const int64_t depth = round_up(gemm.depth(), atom->depth);
      pad(gemm.a.buffer, depth_axes[0], depth, where);
      pad(gemm.b.buffer, depth_axes[1], depth, where);
      gemm.a.extents[depth_axes[0]] = gemm.b.extents[depth_axes[1]] = depth;
    }
    if (widens) pad(gemm.b.buffer, 1, round_up(columns, narrowest_slab), where);
    return gemm;
  }

  const Launch& launch_;
  const GpuCapabilities& gpu_;
  List<Note>& report_;
  SharedLayouts annotated_;
  Map<Buffer, List<int64_t>> shapes_;
};

/// Where a gemm's depth or a row of B is not whole instructions, its tiles grow, and their loads read on past the
/// tensor's end. So nothing is copied twice, and TMA can still load them. Other uses keep their extents.
///
///   shared K[64, 72];  copy(T[0 +: 64, 0 +: 72], K)     becomes     shared K[64, 80];  copy(T[0 +: 64, 0 +: 80], K)
template <GpuBackend Gpu>
struct PadOperands {
  static constexpr Contract contract{.name = "pad_operands", .needs = Form::PlainLoops};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    List<Note> report = function.report;
    function = map_launches(std::move(function), [&](const Launch& launch) {
      return contains<Gemm>(launch.body) && !contains<Schedule>(launch.body)
                 ? OperandPadder(launch, gpu, report).result()
                 : launch.body;
    });
    function.report = std::move(report);
    return function;
  }
};

}  // namespace tile::detail
