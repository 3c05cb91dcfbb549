#pragma once

#include <array>

#include "tile/backend/cuda/abilities.hpp"
#include "tile/backend/cuda/split_scan.hpp"
#include "tile/backend/cuda/warp_schedule.hpp"
#include "tile/layout/standard.hpp"
#include "tile/ops/operations.hpp"
#include "tile/passes/fragment_use.hpp"

namespace tile::detail {

/// How many of a warpgroup's `columns` share the second accumulator of a gemm that sums in parts.
inline int64_t part_columns(int64_t columns) {
  int64_t part = std::min<int64_t>(columns, 128);
  while (columns % part != 0) part -= 8;
  return part;
}

/// Picks the tensor-core instruction for a gemm, and how warps share its accumulator.
class GemmPlanner {
 public:
  /// Each thread has `registers`, or with 0 an even share.
  GemmPlanner(const Gemm& gemm, const GpuArchitecture& gpu, int64_t threads, int64_t registers, bool wants_whole_rows)
      : gemm_(gemm),
        gpu_(gpu),
        threads_(threads),
        registers_(registers != 0 ? registers : registers_at_launch(threads, 1)),
        wants_whole_rows_(wants_whole_rows) {}

  /// Why mma.sync cannot do it, or "".
  std::string warp_obstacle() const {
    const DType type = gemm_.a.buffer->type;
    const bool multiplies = bytes_of(type) <= 2 || gemm_.tf32;
    if (!multiplies || bytes_of(gemm_.sum_type()) != 4)
      return formatted("{} operands summed as {}", name_of(type), name_of(gemm_.sum_type()));
    const bool exists =
        type == DType::Half || (is_narrow_float(type) && bytes_of(type) == 1 ? gpu_.float8 : gpu_.deep_mma);
    if (!exists) return formatted("{} on {}", gemm_.tf32 ? "tf32" : name_of(type), gpu_.name);
    if (threads_ < warp_size) return "less than a warp of threads";
    if (gemm_.depth() % gemm_.step() != 0) return formatted("a depth that is not a multiple of {}", gemm_.step());
    if (is_float16(type) &&
        ((gemm_.transpose_a && gemm_.rows() % 8 != 0) || (!gemm_.transpose_b && gemm_.columns() % 8 != 0))) {
      return "operand rows that are not a multiple of 16 bytes";
    }
    return "";
  }

  /// Why wgmma cannot, or "".
  std::string warpgroup_obstacle() const {
    if (threads_ % 128 != 0) return "the threads are not whole warpgroups of 128";
    if (gemm_.rows() % 64 != 0) return "M is not a multiple of 64";
    if (!gemm_.transpose_b && gemm_.columns() % 16 != 0) return "B's rows are not a multiple of 32 bytes";
    return best_plan(GemmInstruction::WarpgroupMma)
               ? ""
               : "no split over the warpgroups gives each 8 to 256 aligned columns that fit its registers";
  }

  Optional<GemmPlan> best_plan(GemmInstruction instruction) const {
    const int64_t warps = threads_ / warp_size;
    Optional<GemmPlan> best;
    for (int64_t row_warps = warps; row_warps >= 1; --row_warps) {
      const GemmPlan plan{instruction, row_warps, warps / row_warps};
      if (warps % row_warps != 0 || (instruction == GemmInstruction::WarpgroupMma && !suits_warpgroups(plan))) continue;
      if (!best || cost(plan) < cost(*best)) best = plan;
    }
    return best;
  }

 private:
  bool suits_warpgroups(const GemmPlan& plan) const {
    if (plan.row_warps % 4 != 0 || gemm_.rows() % (16 * plan.row_warps) != 0 ||
        gemm_.columns() % (8 * plan.column_warps) != 0)
      return false;
    const int64_t columns = gemm_.columns() / plan.column_warps;
    const bool starts_at_slab = gemm_.transpose_b || columns % (widest_swizzle(2 * gemm_.columns()) / 2) == 0;
    // A wgmma's registers cannot spill.
    const int64_t operand_registers = gemm_.a.buffer->scope == Scope::Fragment ? gemm_.depth() / 4 : 0;
    const int64_t registers = (columns / 2 + operand_registers) * (gemm_.rows() / (16 * plan.row_warps)) +
                              (gemm_.sums_in_parts() ? part_columns(columns) / 2 : 0);
    if (gemm_.sum_type() == DType::Int32 && columns > 32 && columns % 16 != 0) return false;
    return columns <= 256 && starts_at_slab && registers + 32 <= registers_;
  }

  /// Products per warp first, which padding adds to; then the policy; then operand loads.
  std::array<int64_t, 3> cost(const GemmPlan& plan) const {
    const int64_t row_pieces = ceil_div(gemm_.rows(), 16 * plan.row_warps);
    const int64_t column_pieces = ceil_div(gemm_.columns(), 8 * plan.column_warps);
    const bool by_rows =
        gemm_.split == WarpSplit::Rows || wants_whole_rows_ || plan.instruction == GemmInstruction::WarpgroupMma;
    const int64_t preference = gemm_.split == WarpSplit::Columns ? plan.row_warps : by_rows ? plan.column_warps : 0;
    return {row_pieces * column_pieces, preference, 2 * row_pieces + column_pieces};
  }

  const Gemm& gemm_;
  const GpuArchitecture& gpu_;
  int64_t threads_;
  int64_t registers_;
  bool wants_whole_rows_;
};

class InstructionChooser {
 public:
  InstructionChooser(const Launch& launch, const Abilities& gpu, List<Note>& report)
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
      if (const auto* scan = stmt.as<Scan>()) return scan_in_chunks(*scan, threads_, gpu_.shared_bytes);
      return {stmt};
    });
  }

 private:
  static bool is_whole_in(const Region& region, Scope scope) {
    return region.buffer->scope == scope && is_whole(region);
  }

  /// A whole shared tile, or one version of it in a ring.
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
      return choose(located(gemm.meaning(), where));  // a tf32 product means an exact one
    }

    Block block;
    const bool sixteen_bits = is_float16(gemm.a.buffer->type);
    if (!sixteen_bits && gemm.transpose_a) gemm.a = transposed_copy(gemm.a, block);
    if (!sixteen_bits && !gemm.transpose_b) gemm.b = transposed_copy(gemm.b, block);
    if (!block.empty()) {
      note("gemm first transposes an operand, since only 16-bit ones may have their depth across rows");
      gemm.transpose_a = false;
      gemm.transpose_b = true;
    }
    const size_t transposes = block.size();
    const bool a_in_registers = is_whole_in(gemm.a, Scope::Fragment) && !gemm.transpose_a && sixteen_bits;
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
    const std::string obstacle = !gpu_.wgmma                              ? ""
                                 : is_padded(gemm.a) || is_padded(gemm.b) ? "an operand's layout is not swizzled"
                                                                          : planner.warpgroup_obstacle();
    const bool warpgroups = gpu_.wgmma && obstacle.empty();
    gemm.plan = planner.best_plan(warpgroups ? GemmInstruction::WarpgroupMma : GemmInstruction::WarpMma).value();
    note(formatted("gemm uses {} on {} x {} warps{}", warpgroups ? "wgmma" : "mma.sync", gemm.plan.row_warps,
                   gemm.plan.column_warps, obstacle.empty() ? "" : "; it falls back from wgmma, because " + obstacle));
    block.emplace_back(gemm);
    return block;
  }

  const Abilities& gpu_;
  int64_t threads_;
  int64_t registers_;
  SharedLayouts annotated_;
  BufferSet rings_;
  List<Note>& report_;
  bool wants_whole_rows_ = false;
};

/// Leaves only gemms that have a tensor-core plan and whole operands, and reductions between whole fragments.
inline Function choose_instructions(Function function) {
  List<Note> report = function.report;
  const Abilities gpu(function);
  function = map_launches(std::move(function), [&](const Launch& launch) {
    return InstructionChooser(launch, gpu, report).choose(launch.body);
  });
  function.report = std::move(report);
  return function;
}

/// Expands to loops every operation but gemms, reductions and the copies that a pipeline may take over.
inline Function expand_elementwise_operations(Function function) {
  function.body = expand_operations(function.body, [](const Stmt& stmt) {
    if (const auto* copy = stmt.as<Copy>())
      return copy->source.buffer->scope != Scope::Global || copy->target.buffer->scope != Scope::Shared;
    return !stmt.is<Gemm>() && !stmt.is<Reduce>();
  });
  return function;
}

}  // namespace tile::detail
