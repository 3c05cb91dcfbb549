// Instruction selection for gemms, and the copies that bring gemms, reductions and scans into a shape that lowers.
#pragma once

#include "tile/analysis/fragment_use.hpp"
#include "tile/arith/context.hpp"
#include "tile/gpu/lower/gemm_operands.hpp"
#include "tile/gpu/lower/gemm_planner.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/ops/operations.hpp"
#include "tile/passes/stream_folds.hpp"

namespace tile::detail {

class InstructionChooser final : public ContextRewriter {
 public:
  InstructionChooser(const Function& function, const GpuCapabilities& gpu, List<Note>& report)
      : ContextRewriter(function), gpu_(gpu), report_(report) {}

 private:
  Block visit(const Stmt& stmt) override {
    if (const auto* found = stmt.as<Launch>()) survey(found->body);
    if (const auto* gemm = stmt.as<Gemm>()) return choose(*gemm, stmt.location());
    if (const auto* reduce = stmt.as<Reduce>()) return between_fragments(*reduce);
    if (const auto* scan = stmt.as<Scan>()) return within_a_fragment(*scan);
    return {has_blocks(stmt) ? descend(stmt) : stmt};
  }

  void survey(const Block& body) {
    given_ = shared_layouts(body);
    tied_ = contains<Gemm>(body) ? tied_to_accumulators(body) : BufferSet();
    // Rows that stay within a warp reduce by shuffles alone, and feed the next gemm without a conversion.
    wants_whole_rows_ = false;
    walk(body, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind == LoopKind::Unrolled)
        unrolled_.insert(loop->variable);
      wants_whole_rows_ |=
          stmt.is<Reduce>() || (stmt.is<Gemm>() && stmt.as<Gemm>()->a.buffer->scope == Scope::Fragment);
    });
  }

  static Block between_fragments(Reduce reduce) {
    Block block;
    if (reduce.source.buffer->scope != Scope::Fragment || !is_whole(reduce.source)) {
      const BufferNode& source = *reduce.source.buffer;
      const Region part =
          whole(make_tile(source.name + "_part", source.type, Scope::Fragment, shape_of(reduce.source)));
      block = {Allocate{part.buffer}, Copy{std::exchange(reduce.source, part), part}};
    }
    append(block, reduce.through_whole_target());
    return block;
  }

  Block within_a_fragment(const Scan& scan) const {
    const int64_t threads = integer_of(launch().threads);
    const Exprs shape = shape_of(scan.source);
    const bool is_held = scan.source.buffer->scope == Scope::Fragment || scan.target.buffer->scope == Scope::Fragment;
    if (!is_held && (suits_a_line_for_each_thread(scan, threads) ||
                     product(integers_of(shape)) / threads > gpu_.most_held_per_thread))
      return expand_operations({scan}, [](const Stmt& stmt) { return stmt.is<Scan>(); });
    const Region terms = whole(make_tile("scanned", scan.as_reduction().fold_type(), Scope::Fragment, shape));
    return {Allocate{terms.buffer}, Copy{scan.source, terms}, Scan{scan.op, terms, terms, scan.axis, scan.reverse},
            Copy{terms, scan.target}};
  }

  GemmPlanner planner_for(const Gemm& gemm) const {
    return {gemm, gpu_, integer_of(launch().threads), launch().registers, wants_whole_rows_};
  }

  Block choose(Gemm gemm, SourceLocation where) {
    where_ = where;
    if (gemm.accumulator.buffer->type != gemm.sum_type())
      return visit_block(located(gemm.through_whole_accumulator(), where));
    if (!is_whole(gemm.accumulator) && !accumulates_in_place(gemm)) {
      note(
          formatted("gemm sums into a copy of its part of `{}`; in place it needs the tensor cores, all rows, a "
                    "multiple of 16 for each warp, and "
                    "columns from a constant multiple of 8",
                    gemm.accumulator.buffer->name));
      return visit_block(located(gemm.through_whole_accumulator(), where));
    }
    if (const std::string obstacle = planner_for(gemm).warp_obstacle(); !obstacle.empty())
      return without_tensor_cores(gemm, obstacle);

    Block block;
    const MatrixAtom& by_warp = *gpu_.atom_for(gemm, MmaScope::Warp);
    make_loadable(gemm, by_warp, block);
    const auto is_padded = [&](const Region& operand) {
      return given_.contains(operand.buffer) && given_.at(operand.buffer).swizzle_bytes == 0;
    };
    const MatrixAtom* by_group = gpu_.atom_for(gemm, MmaScope::Warpgroup);
    std::string obstacle = by_group != nullptr ? planner_for(gemm).warpgroup_obstacle() : "";
    if (by_group != nullptr && obstacle.empty() && (is_padded(gemm.a) || is_padded(gemm.b)))
      obstacle = "an operand's layout is not swizzled";
    const MatrixAtom& atom = by_group != nullptr && obstacle.empty() ? *by_group : by_warp;
    gemm.plan = planner_for(gemm).best_plan(atom).value();
    if (atom.asynchronous) make_describable(gemm, atom, block);
    note(formatted("gemm uses {} on {} x {} warps{}", atom.name, gemm.plan.row_warps, gemm.plan.column_warps,
                   obstacle.empty() ? "" : formatted("; it falls back from {}, because {}", by_group->name, obstacle)));
    block.emplace_back(gemm);
    return block;
  }

  /// Registers have no addresses, so the first column must be constant once loops are unrolled.
  bool accumulates_in_place(const Gemm& gemm) {
    const Expr& first = gemm.accumulator.indices.back();
    bool constant = !first->reads_memory;
    walk(first,
         [&](const Expr& node) { constant = constant && (!node->variable || unrolled_.contains(node->variable)); });
    return constant && takes_some_columns(gemm, gpu_, integer_of(launch().threads)) &&
           analyzer().is_multiple(first, gpu_.atom_for(gemm, MmaScope::Warp)->piece->columns);
  }

  Block without_tensor_cores(Gemm gemm, const std::string& obstacle) {
    const std::string fallback = "gemm falls back to scalar multiply-adds, because of " + obstacle;
    Block block;
    if (gemm.tf32) {
      block = gemm.on_truncated_operands();
      gemm = *block.back().as<Gemm>();
      block.pop_back();
    }
    if (!planner_for(gemm).suits_register_tiles()) {
      note(fallback);
      append(block, gemm.meaning());
      return block;
    }
    const MatrixAtom& atom = *gpu_.atom_for(gemm, MmaScope::Thread);
    make_loadable(gemm, atom, block);
    gemm.plan = planner_for(gemm).best_plan(atom).value();
    note(formatted("{}; it uses {} of {} x {}", fallback, atom.name,
                   ceil_div(gemm.rows(), atom.piece->rows * gemm.plan.row_warps),
                   ceil_div(gemm.columns(), atom.piece->columns * gemm.plan.column_warps)));
    block.emplace_back(gemm);
    return block;
  }

  /// Puts into `before` a copy of each operand that threads cannot load for the atom where it is.
  void make_loadable(Gemm& gemm, const MatrixAtom& atom, Block& before) {
    const bool pads = !atom.divides_depth(gemm);
    const int64_t depth = pads ? round_up(gemm.depth(), atom.depth) : gemm.depth();
    if (pads) note(formatted("gemm first copies its operands, to pad their depth to {}", depth));
    // Gives whether the operand is still MN-major.
    const auto prepare = [&](Region& operand, bool mn_major) {
      const bool turns = mn_major && !atom.mn_major;
      if (!pads && !turns && is_loadable(analyzer(), atom, operand)) return mn_major;
      if (turns) {
        note(formatted("gemm first transposes `{}`, since only 16-bit operands may have their depth across rows",
                       operand.buffer->name));
      } else if (!pads) {
        note_copy(operand, operand.buffer->scope == Scope::Fragment
                               ? "the instruction cannot take it from the registers that hold it"
                               : "its rows may not start at multiples of 16 bytes");
      }
      operand = staged_operand(operand, mn_major, turns, depth, before);
      return mn_major && !turns;
    };
    if (pads || !takes_a_from_registers(atom, gemm, tied_)) gemm.transpose_a = prepare(gemm.a, gemm.transpose_a);
    gemm.transpose_b = !prepare(gemm.b, !gemm.transpose_b);
  }

  void make_describable(Gemm& gemm, const MatrixAtom& atom, Block& before) {
    const int64_t depth = gemm.depth();
    const auto prepare = [&](Region& operand, bool mn_major, int64_t parts) {
      if (operand.buffer->scope != Scope::Shared || is_describable(analyzer(), atom, operand, mn_major, parts, given_))
        return;
      note_copy(operand, "the slice may not start where the tile's swizzle does");
      operand = staged_operand(operand, mn_major, false, depth, before);
    };
    prepare(gemm.a, gemm.transpose_a, 1);
    prepare(gemm.b, !gemm.transpose_b, gemm.plan.column_warps);
  }

  void note(const std::string& text) { report_.push_back({where_, text}); }
  void note_copy(const Region& operand, const char* reason) {
    note(formatted("gemm first copies `{}` to a shared tile of its own, because {}", operand.buffer->name, reason));
  }

  const GpuCapabilities& gpu_;
  List<Note>& report_;
  SharedLayouts given_;  // by annotations and rings
  BufferSet tied_;
  Set<Variable> unrolled_;
  bool wants_whole_rows_ = false;
  SourceLocation where_;  // of the gemm in hand
};

/// Leaves only gemms that have an atom, a split over the warps and operands that the atom reads where they are, and
/// reductions and scans of whole fragments. A gemm too small for any atom becomes loops. The report gives each reason.
///
///   gemm(A[0 +: 64, 4 +: 32], B, C)     becomes     copy(A[0 +: 64, 4 +: 32], A_part)
///                                                   gemm(A_part, B, C, instruction: warp_mma, 2 x 2 warps)
template <GpuBackend Gpu>
struct ChooseInstructions {
  static constexpr Contract contract{
      .name = "choose_instructions", .needs = Form::PlainLoops | Form::Unscheduled, .gives = Form::PlannedGemms};

  static Function run(const Function& function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    List<Note> report = function.report;
    Function result = per_role(
        function, gpu, [&](const Function& roles) { return InstructionChooser(roles, gpu, report).run(roles); });
    result.report = std::move(report);
    return result;
  }
};

}  // namespace tile::detail
