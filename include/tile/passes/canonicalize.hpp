// Brings the many spellings of a loop over tiles into one, so that later passes need know only that.
#pragma once

#include "tile/passes/canonical/accumulators.hpp"
#include "tile/passes/canonical/alignments.hpp"
#include "tile/passes/canonical/loads.hpp"
#include "tile/passes/canonical/scales.hpp"
#include "tile/passes/canonical/variables.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Each file of `canonical` has one part of it. A launch with a schedule of the user's keeps its operations.
///
///   at = 0;  pipelined for k:                    becomes     pipelined for k:
///     parallel i, j: S[i, j] = A[at + i, j]                    copy(A[k * 64 +: 64, 0 +: 64], S)
///     clear(C);  gemm(S, T, C);  at += 64                      gemm(S, T, C, clear_accum: true)
struct Canonicalize {
  static constexpr Contract contract{.name = "canonicalize", .needs = Form::PlainLoops | Form::Simplifiable};

  /// Roles follow only branches with one side, and exits at the start of a scope.
  static Function run(Function function, bool for_roles) {
    function = where_pipelined(std::move(function), [&](const Block& body) {
      return with_returns_first(without_unread_variables(propagate_variables(body, for_roles)));
    });
    function = LoadCanonicalizer(function).run(function);
    function = where_pipelined(std::move(function), [&](const Block& body) {
      const AccessCounts counts = count_accesses(body);
      const Block nests =
          rewrite(body, [](const Stmt& stmt) { return stmt.is<For>() ? coalesced(*stmt.as<For>()) : Block{stmt}; });
      return rewrite(nests, [&](const Stmt& stmt) {
        if (!is_pipelined(stmt)) return Block{stmt};
        For loop = *stmt.as<For>();
        if (!for_roles) return Block{loop};
        loop.body = with_one_sided_branches(loop.body);
        return with_breaks_first(loop, counts);
      });
    });
    Analyzer analyzer = analyzer_for(function);
    return map_launches(std::move(function), [&](const Launch& launch) {
      Block body = VarAlignments(analyzer, launch.body).made_visible();
      if (!contains<Gemm>(body) || contains<Schedule>(body)) return body;
      return with_deferred_scales(map_every_block(body, with_overwriting_gemms));
    });
  }

 private:
  static Function where_pipelined(Function function, FunctionRef<Block(const Block&)> change) {
    return map_launches(std::move(function), [&](const Launch& launch) {
      bool pipelined = false;
      walk(launch.body, [&](const Stmt& stmt) { pipelined = pipelined || is_pipelined(stmt); });
      return pipelined && !contains<Schedule>(launch.body) ? change(launch.body) : launch.body;
    });
  }
};

}  // namespace tile::detail
