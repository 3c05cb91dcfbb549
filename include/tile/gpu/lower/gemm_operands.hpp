// Which operands a matrix instruction can read where they are, and the copies that it needs of the others.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/analysis/fragment_use.hpp"
#include "tile/arith/analyzer.hpp"
#include "tile/gpu/atoms.hpp"
#include "tile/ops/fill.hpp"

namespace tile::detail {

/// The accumulators of a block's gemms, and the fragments that meet them in a statement, directly or through others.
/// All of these lie as an accumulator does, or else pay for a conversion. A read by computed indices ties nothing: it
/// may be just the order that brings an accumulator to an operand's layout.
inline BufferSet tied_to_accumulators(const Block& block) {
  BufferSet tied;
  List<List<Buffer>> meetings;
  const Block without_bodies = rewrite(block, [&](const Stmt& stmt) -> Block {
    const auto* loop = stmt.as<ParallelFor>();
    if (loop == nullptr) return {stmt};
    List<Buffer>& met = meetings.emplace_back();
    for (const FragmentUse& use : fragment_uses(*loop)) {
      if (use.axes || use.writes) met.push_back(use.fragment);
    }
    return {};
  });
  walk(without_bodies, [&](const Stmt& stmt) {
    if (const auto* gemm = stmt.as<Gemm>()) tied.insert(gemm->accumulator.buffer);
    if (stmt.is<Gemm>() || has_blocks(stmt)) return;
    List<Buffer>& met = meetings.emplace_back();
    for_accesses({stmt}, [&](const Access& access, Use) {
      if (access.buffer->scope == Scope::Fragment) met.push_back(access.buffer);
    });
  });
  for (size_t before = 0; std::exchange(before, tied.size()) != tied.size();) {
    for (const List<Buffer>& met : meetings) {
      if (any_of(met, [&](const Buffer& fragment) { return tied.contains(fragment); })) tied.insert_all(met);
    }
  }
  return tied;
}

/// Whether the left operand is a fragment that the atom can take without a change of layout.
inline bool takes_a_from_registers(const MatrixAtom& atom, const Gemm& gemm, const BufferSet& tied) {
  return atom.a_in_registers && gemm.a.buffer->scope == Scope::Fragment && is_whole(gemm.a) &&
         ((atom.a_piece == nullptr && !gemm.transpose_a) || !tied.contains(gemm.a.buffer));
}

/// Whether the operand is a part of the last two axes of a shared tile, which threads can load as the atom needs: in
/// pieces of 16 bytes for the tensor cores, and for register tiles in as large ones as the tile's rows allow.
inline bool is_loadable(Analyzer& analyzer, const MatrixAtom& atom, const Region& operand) {
  const size_t rank = operand.indices.size();
  if (operand.buffer->scope != Scope::Shared || !operand.extents[rank - 2].defined() ||
      !operand.extents[rank - 1].defined() ||
      any_of(operand.indices, [](const Expr& index) { return index->reads_memory; }))
    return false;
  if (atom.scope == MmaScope::Thread) return analyzer.is_multiple(operand.indices.back(), register_tile_run(operand));
  const int64_t piece = widest_access_bytes / bytes_of(operand.buffer->type);
  return row_alignment(operand) == piece && analyzer.is_multiple(operand.indices.back(), piece);
}

/// Whether a matrix descriptor can start at a loadable operand, and at each of `parts` equal shares of its M or N. It
/// starts where the swizzle does, except that along K it may go on by whole instructions.
inline bool is_describable(Analyzer& analyzer, const MatrixAtom& atom, const Region& operand, bool mn_major,
                           int64_t parts, const SharedLayouts& given) {
  const int64_t bytes = bytes_of(operand.buffer->type);
  const SharedLayout* layout = given.find(operand.buffer);
  const int64_t slab =
      (layout != nullptr ? layout->swizzle_bytes : widest_swizzle(integer_of(operand.buffer->shape.back()) * bytes)) /
      bytes;
  return slab != 0 && analyzer.is_multiple(operand.indices[operand.indices.size() - 2], swizzle_rows) &&
         analyzer.is_multiple(operand.indices.back(), mn_major ? slab : atom.depth) &&
         (!mn_major || parts == 1 || integer_of(operand.extents.back()) / parts % slab == 0);
}

/// A copy of the operand in a shared tile of its own, whose rows are whole pieces of 16 bytes. It is K-major if it
/// `turns` or was so, and zeros lengthen it to `depth`.
inline Region staged_operand(const Region& operand, bool mn_major, bool turns, int64_t depth, Block& before) {
  const Exprs shape = shape_of(operand);
  Exprs real = turns ? Exprs{shape[1], shape[0]} : shape;
  const size_t k_axis = mn_major && !turns ? 0 : 1;
  Exprs padded = real;
  padded[k_axis] = depth;
  const DType type = operand.buffer->type;
  const Buffer tile = make_tile(operand.buffer->name + (turns ? "_transposed" : "_part"), type, Scope::Shared,
                                {padded[0], round_up(integer_of(padded[1]), widest_access_bytes / bytes_of(type))});
  before.emplace_back(Allocate{tile});
  if (const int64_t missing = depth - integer_of(real[k_axis]); missing > 0) {
    Region zeros{origin(tile), padded};
    zeros.indices[k_axis] = real[k_axis];
    zeros.extents[k_axis] = missing;
    before.emplace_back(Fill{zeros, number(type, 0)});
  }
  if (turns) {
    before.push_back(make_parallel(shape, [&](const Exprs& at) -> Block {
      return {Store{{tile, {at[1], at[0]}}, load(element_of(operand, at))}};
    }));
  } else {
    before.emplace_back(Copy{operand, {origin(tile), real}});
  }
  return {origin(tile), padded};
}

}  // namespace tile::detail
