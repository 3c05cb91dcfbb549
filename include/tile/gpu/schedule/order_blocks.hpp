// A GPU starts blocks in the order of their numbers. The last to start decide when the launch ends, so they should be
// the short ones, and in causal attention as it is usually written they are the longest. Those that run together should
// share their operands in L2, and a row of a wide product's blocks shares only one.
#pragma once

#include <array>

#include "tile/gpu/schedule/experiment.hpp"
#include "tile/analysis/dependence.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// 1 if `value` only grows with `variable`, -1 if it only shrinks, and 0 if it does not change. Nothing if that is
/// unknown.
inline std::optional<int> trend_of(const Expr& value, const Variable& variable) {
  if (!uses(value, variable)) return 0;
  if (value->op == Op::Variable) return 1;
  if (value->args.size() != 2) return std::nullopt;
  const std::optional<int> left = trend_of(value->args[0], variable);
  std::optional<int> right = trend_of(value->args[1], variable);
  if (!left || !right) return std::nullopt;
  const auto sign_of = [](const Expr& factor) { return integer_of(factor) < 0 ? -1 : 1; };
  switch (value->op) {
    case Op::Sub: right = -*right; [[fallthrough]];
    case Op::Add:
    case Op::Min:
    case Op::Max: return *left * *right < 0 ? std::nullopt : std::optional(*left != 0 ? left : right);
    case Op::Mul:
    case Op::Div:
    case Op::FloorDiv:
    case Op::CeilDiv: return is_literal(value->args[1]) ? std::optional(*left * sign_of(value->args[1])) : std::nullopt;
    default: return std::nullopt;
  }
}

/// Whether a Pipelined loop loads one tile that the blocks along x share and another that those along y do, and a row of
/// blocks may span more of the latter's tensor than a wave should.
inline bool is_wide_product(const Launch& launch, Analyzer& analyzer) {
  const int64_t widest_row = experiment("X_WIDE", 6144);  // in elements. Up to here an H100 is faster without panels
  if (launch.blocks.size() < 2) return false;
  std::array<Set<Variable>, 2> by_axis{{{launch.blocks[0]}, {launch.blocks[1]}}};
  walk(launch.body, [&](const Stmt& stmt) {
    for (Set<Variable>& names : by_axis) {
      if (const auto* let = stmt.as<Let>(); let != nullptr && uses_any(let->value, names)) names.insert(let->variable);
    }
  });
  std::array<bool, 2> only_by{};
  walk(launch.body, [&](const Stmt& stmt) {
    if (!stmt.is<For>() || stmt.as<For>()->kind != LoopKind::Pipelined) return;
    for_accesses({stmt}, [&](const Access& access, Use use) {
      if (access.buffer->scope != Scope::Global || !is_read(use)) return;
      const auto moved_by = [&](size_t axis) {
        return find_if(access.indices, [&](const Expr& index) { return uses_any(index, by_axis[axis]); }) -
               access.indices.begin();
      };
      const int64_t none = std::ssize(access.indices);
      if (moved_by(0) == none && moved_by(1) != none) only_by[1] = true;
      if (moved_by(0) != none && moved_by(1) == none)
        only_by[0] = only_by[0] || !analyzer.proves(less_equal(access.buffer->shape[moved_by(0)], widest_row));
    });
  });
  return only_by[0] && only_by[1];
}

/// Reverses each axis of the grid along which the launch's Pipelined loops get longer. A wide product with no
/// use_swizzle gets one.
///
///   launch b < n: pipelined for k < b + 1     becomes     launch c < n: b = n - 1 - c;  pipelined for k < b + 1
struct OrderBlocks {
  static constexpr Contract contract{.name = "order_blocks", .needs = Form::PlainLoops};

  static Function run(Function function) {
    Analyzer analyzer = analyzer_for(function);
    for (Stmt& stmt : function.body) {
      Launch launch = *stmt.as<Launch>();
      // Blocks that signal each other may count on their order.
      if (contains<MemoryFence>(launch.body) || contains<GridBarrier>(launch.body) || contains<Loop>(launch.body) ||
          contains<PersistentFor>(launch.body) || contains<Print>(launch.body) || !launch.cluster.empty())
        continue;
      constexpr int64_t panel = 8;
      if (!launch.panel.defined() && is_wide_product(launch, analyzer)) {
        launch.panel = experiment("X_PANEL", 8);
        launch.column_panels = true;
        function.report.push_back(
            {stmt.location(), formatted("blocks run in panels of {} along axis 0, to share operands in L2", panel)});
      }
      const Exprs lengths = lengths_of_loops(launch.body);
      for (size_t axis = 0; axis < launch.blocks.size(); ++axis) {
        Variable& block = launch.blocks[axis];
        const auto trend = [&](const Expr& length) { return trend_of(length, block).value_or(-1); };
        if (!any_of(lengths, [&](const Expr& length) { return trend(length) > 0; }) ||
            any_of(lengths, [&](const Expr& length) { return trend(length) < 0; }))
          continue;
        const Variable written = std::exchange(block, make_variable("from_last"));
        // It is never negative, but only so can that be proved.
        launch.body.insert(launch.body.begin(),
                           {Let{written, maximum(launch.grid[axis] - 1 - block, 0)}, stmt.location()});
        function.report.push_back(
            {stmt.location(), formatted("the last blocks along axis {} start first, since they run longest", axis)});
      }
      stmt = Stmt(std::move(launch), stmt.location());
    }
    return function;
  }

 private:
  /// With their names written out.
  static Exprs lengths_of_loops(const Block& body) {
    Bindings names;
    Exprs lengths;
    walk(body, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<Let>(); let != nullptr && let->value->type == index_type) {
        if (const Expr value = substitute(let->value, names); value->size <= largest_inlined_expr)
          names[let->variable] = value;
      }
      if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind == LoopKind::Pipelined)
        lengths.push_back(substitute(loop->extent, names));
    });
    return lengths;
  }
};

}  // namespace tile::detail
