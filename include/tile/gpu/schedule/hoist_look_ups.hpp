// Loop-invariant code motion for the indices of a producer's gather, as in a grouped or mixture-of-experts gemm.
#pragma once

#include "tile/ir/instructions.hpp"
#include "tile/ir/rename.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Whether `region` gives `array` the same values in every iteration of `loop`, and nothing else writes that.
inline bool fills_alike(const Stmt& region, const Buffer& array, const For& loop, const BufferSet& written) {
  Set<Variable> varying{loop.variable};
  int64_t writers = 0;
  for (const Stmt& stmt : loop.body) {
    for (const Variable& variable : has_blocks(stmt) ? List<Variable>() : bound_by(stmt)) varying.insert(variable);
    writers += effects_of({stmt}).written.contains(array) ? 1 : 0;
  }
  const BufferSet written_there = effects_of({region}).written;
  bool alike = writers == 1 && written_there.size() == 1 && written_there.contains(array);
  walk({region}, [&](const Stmt& stmt) {
    alike = alike && KindList<PerThread, For, Branch, Store>::holds(stmt);
    for_own_exprs(stmt, [&](const Expr& value) {
      walk(value, [&](const Expr& node) {
        const bool is_steady_load =
            node->buffer && node->buffer->scope == Scope::Global && !overlaps(written, node->buffer);
        alike = alike && !varying.contains(node->variable) &&
                (is_steady_load ? !any_of(node->args, may_fault) : !node->buffer);
      });
    });
  });
  return alike;
}

/// A gather whose indices are the same in every iteration looks them up once, before the loop.
///
///   for k:                                becomes     row = Rows[i]
///     row = Rows[i]                                   for k: async_move(S[i], A[row, k])
///     async_move(S[i], A[row, k])
struct HoistLookUps {
  static constexpr Contract contract{.name = "hoist_look_ups", .needs = Form::NoTileOperations};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      if (!contains<Role>(launch.body) || !contains<AsyncMove>(launch.body)) return launch.body;
      const BufferSet written = effects_of(launch.body).written;
      return rewrite(launch.body, [&](const Stmt& stmt) {
        if (!stmt.is<For>() || !contains<AsyncMove>({stmt})) return Block{stmt};
        For loop = *stmt.as<For>();
        Block before;
        for (auto* at = loop.body.begin(); loop.body.end() - at >= 2;) {
          const auto* array = at->as<Allocate>();
          if (array == nullptr || array->buffer->scope != Scope::Local || !at[1].is<PerThread>() ||
              !fills_alike(at[1], array->buffer, loop, written)) {
            ++at;
            continue;
          }
          before.insert(before.end(), at, at + 2);
          at = loop.body.erase(at, at + 2);
        }
        before.emplace_back(loop);
        return before;
      });
    });
  }
};

}  // namespace tile::detail
