// A GPU starts blocks in the order of their numbers. The last to start decide when the launch ends, so they should be
// the short ones, and in causal attention as it is usually written they are the longest. Those that run together should
// share their operands in L2, and a row of a wide product's blocks shares only one.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/arith/context.hpp"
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

/// The launch's names for indices, written out.
inline Bindings index_names(const Block& body) {
  Bindings names;
  walk(body, [&](const Stmt& stmt) {
    const auto* let = stmt.as<Let>();
    if (let == nullptr || let->value->type != index_type) return;
    if (const Expr value = substitute(let->value, names); value->size <= largest_inlined_expr)
      names[let->variable] = value;
  });
  return names;
}

/// The blocks along x that make a panel, or 0 for none. A Pipelined loop must load one tile by x and another by y, and
/// the former's tensor may be wider than a panel.
inline int64_t panel_for(const Launch& launch, Analyzer& analyzer) {
  constexpr int64_t width = 4096;  // in elements
  constexpr int64_t usual_tile = 256;
  if (launch.blocks.size() < 2) return 0;
  const Bindings names = index_names(launch.body);
  int64_t panel = 0;
  bool loads_by_y = false;
  const auto note = [&](const Access& access, Use use) {
    if (access.buffer->scope != Scope::Global || !is_read(use)) return;
    const Exprs indices = substitute(access.indices, names);
    const Expr* by_x = find_if(indices, [&](const Expr& index) { return uses(index, launch.blocks[0]); });
    const bool by_y = any_of(indices, [&](const Expr& index) { return uses(index, launch.blocks[1]); });
    loads_by_y = loads_by_y || (by_y && by_x == indices.end());
    if (by_y || by_x == indices.end() ||
        analyzer.proves(less_equal(access.buffer->shape[by_x - indices.begin()], width)))
      return;
    const int64_t tile = step_of(*by_x, launch.blocks[0]).value_or(0);
    panel = std::max<int64_t>(width / (tile >= 16 ? tile : usual_tile), 1);
  };
  walk(launch.body, [&](const Stmt& stmt) {
    if (stmt.is<For>() && stmt.as<For>()->kind == LoopKind::Pipelined) for_accesses({stmt}, note);
  });
  return loads_by_y ? panel : 0;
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
      if (const int64_t panel = launch.panel.defined() ? 0 : panel_for(launch, analyzer); panel > 0) {
        launch.panel = panel;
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
    const Bindings names = index_names(body);
    Exprs lengths;
    walk(body, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind == LoopKind::Pipelined)
        lengths.push_back(substitute(loop->extent, names));
    });
    return lengths;
  }
};

}  // namespace tile::detail
