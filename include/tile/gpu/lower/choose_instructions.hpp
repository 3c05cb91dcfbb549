// Instruction selection for gemms, and the copies that bring gemms, reductions and scans into a shape that lowers.
#pragma once

#include "tile/analysis/fragment_use.hpp"
#include "tile/gpu/lower/gemm_planner.hpp"
#include "tile/gpu/lower/split_scan.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

class InstructionChooser {
 public:
  InstructionChooser(const Launch& launch, const GpuCapabilities& gpu, List<Note>& report)
      : gpu_(gpu),
        threads_(integer_of(launch.threads)),
        registers_(launch.registers),
        annotated_(shared_layouts(launch.body)),
        report_(report) {
    // Rows that stay within a warp reduce by shuffles alone, and feed the next gemm without a conversion.
    walk(launch.body, [&](const Stmt& stmt) {
      wants_whole_rows_ |=
          stmt.is<Reduce>() || (stmt.is<Gemm>() && stmt.as<Gemm>()->a.buffer->scope == Scope::Fragment);
      if (const auto* tile = stmt.as<Allocate>(); tile != nullptr && tile->pinned) rings_.insert(tile->buffer);
    });
  }

  Block choose(const Block& block) {
    return rewrite(block, [&](const Stmt& stmt) -> Block {
      if (const auto* gemm = stmt.as<Gemm>()) return choose(*gemm, stmt.location());
      if (const auto* reduce = stmt.as<Reduce>()) return between_fragments(*reduce);
      if (const auto* scan = stmt.as<Scan>()) return scan_in_chunks(*scan, threads_, gpu_.memory.limit.value());
      return {stmt};
    });
  }

 private:
  static bool is_whole_in(const Region& region, Scope scope) {
    return region.buffer->scope == scope && is_whole(region);
  }

  /// A whole shared tile, or one stage of it in a pipeline's ring.
  bool is_shared_matrix(const Region& region) const {
    if (is_whole_in(region, Scope::Shared)) return true;
    const Exprs& shape = region.buffer->shape;
    if (shape.size() != 3 || !annotated_.contains(region.buffer) ||
        !same_shape(shape_of(region), {shape[1], shape[2]}) || region.extents[0].defined() ||
        !is_literal(region.indices[1], 0) || !is_literal(region.indices[2], 0))
      return false;
    return rings_.contains(region.buffer);
  }

  static Region copied_to(Scope scope, const Region& region, Block& before) {
    const Buffer tile = make_tile(region.buffer->name + "_part", region.buffer->type, scope, shape_of(region));
    append(before, {Allocate{tile}, Copy{region, whole(tile)}});
    return whole(tile);
  }

  static Region transposed_copy(const Region& region, Block& before) {
    const Exprs shape = shape_of(region);
    const Buffer tile =
        make_tile(region.buffer->name + "_transposed", region.buffer->type, Scope::Shared, {shape[1], shape[0]});
    append(before, {Allocate{tile}, make_parallel(shape, [&](const Exprs& at) -> Block {
                      return {Store{{tile, {at[1], at[0]}}, load(element_of(region, at))}};
                    })});
    return whole(tile);
  }

  static Block between_fragments(Reduce reduce) {
    Block block;
    if (!is_whole_in(reduce.source, Scope::Fragment)) reduce.source = copied_to(Scope::Fragment, reduce.source, block);
    append(block, reduce.through_whole_target());
    return block;
  }

  Block choose(Gemm gemm, SourceLocation where) {
    if (!is_whole(gemm.accumulator) || gemm.accumulator.buffer->type != gemm.sum_type()) {
      return choose(located(gemm.through_whole_accumulator(), where));
    }
    const auto note = [&](const std::string& text) { report_.push_back({where, text}); };
    if (const std::string obstacle = GemmPlanner(gemm, gpu_, threads_, registers_, false).warp_obstacle();
        !obstacle.empty()) {
      note("gemm falls back to scalar multiply-adds, because of " + obstacle);
      return choose(located(gemm.meaning(), where));  // a tf32 gemm means an exact one
    }

    Block block;
    const MatrixAtom& by_warp = *gpu_.atom_for(gemm, MmaScope::Warp);
    if (!by_warp.mn_major && gemm.transpose_a) gemm.a = transposed_copy(gemm.a, block);
    if (!by_warp.mn_major && !gemm.transpose_b) gemm.b = transposed_copy(gemm.b, block);
    if (!block.empty()) {
      note("gemm first transposes an operand, since only 16-bit ones may have their depth across rows");
      gemm.transpose_a = false;
      gemm.transpose_b = true;
    }
    const size_t transposes = block.size();
    const bool a_in_registers = is_whole_in(gemm.a, Scope::Fragment) && !gemm.transpose_a && by_warp.a_in_registers;
    if (!a_in_registers && !is_shared_matrix(gemm.a)) gemm.a = copied_to(Scope::Shared, gemm.a, block);
    if (!is_shared_matrix(gemm.b)) gemm.b = copied_to(Scope::Shared, gemm.b, block);
    if (block.size() > transposes)
      note(
          "gemm first copies an operand to a shared tile of its own, since it is a slice, or a fragment other than a "
          "16-bit A");

    const GemmPlanner planner(gemm, gpu_, threads_, registers_, wants_whole_rows_);
    const auto is_padded = [&](const Region& operand) {
      return annotated_.contains(operand.buffer) && annotated_.at(operand.buffer).swizzle_bytes == 0;
    };
    const MatrixAtom* by_group = gpu_.atom_for(gemm, MmaScope::Warpgroup);
    const std::string obstacle = by_group == nullptr                      ? ""
                                 : is_padded(gemm.a) || is_padded(gemm.b) ? "an operand's layout is not swizzled"
                                                                          : planner.warpgroup_obstacle();
    const MatrixAtom& atom = by_group != nullptr && obstacle.empty() ? *by_group : by_warp;
    gemm.plan = planner.best_plan(atom).value();
    note(formatted("gemm uses {} on {} x {} warps{}", atom.name, gemm.plan.row_warps, gemm.plan.column_warps,
                   obstacle.empty() ? "" : formatted("; it falls back from {}, because {}", by_group->name, obstacle)));
    block.emplace_back(gemm);
    return block;
  }

  const GpuCapabilities& gpu_;
  int64_t threads_;
  int64_t registers_;
  SharedLayouts annotated_;
  BufferSet rings_;
  List<Note>& report_;
  bool wants_whole_rows_ = false;
};

/// Leaves only gemms that have an MMA atom, a split over the warps and whole operands, and reductions between whole
/// fragments. A gemm that no atom can do becomes loops, and the report says why.
///
///   gemm(A[0 +: 64, 0 +: 32], B, C)     becomes     copy(A[0 +: 64, 0 +: 32], A_part)
///                                                   gemm(A_part, B, C, instruction: warp_mma, 2 x 2 warps)
template <GpuBackend Gpu>
struct ChooseInstructions {
  static constexpr Contract contract{
      .name = "choose_instructions", .needs = Form::PlainLoops | Form::Unscheduled, .gives = Form::PlannedGemms};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    return map_roles(std::move(function), gpu, [&](const Launch& launch, List<Note>& report) {
      return InstructionChooser(launch, gpu, report).choose(launch.body);
    });
  }
};

}  // namespace tile::detail
