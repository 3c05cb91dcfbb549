// What the alignment of tensors means for the default layouts of fragments.
#pragma once

#include "tile/analysis/fragment_use.hpp"
#include "tile/arith/context.hpp"
#include "tile/gpu/vectorize/run_wishes.hpp"

namespace tile::detail {

/// For each Parallel loop, by its first counter: the longest run that its tensors' alignment lets a thread move at
/// once.
class TensorRuns final : public ContextRewriter {
 public:
  static Map<Variable, int64_t> of(const Function& function) {
    TensorRuns finder(function);
    finder.run(function);
    return std::move(finder.runs_);
  }

 private:
  explicit TensorRuns(const Function& function)
      : ContextRewriter(function),
        facts_{.aligned = function.aligned_tensors, .written = {}, .vectors = true, .vector_atomics = true} {}

  Block visit(const Stmt& stmt) override {
    const auto* found = stmt.as<ParallelFor>();
    if (found == nullptr) return {has_blocks(stmt) ? descend(stmt) : stmt};
    const ParallelFor loop{found->variables, found->extents, with_indices_written_out(found->body)};
    const auto fast = static_cast<size_t>(fast_axis_of(loop));
    int64_t& run = runs_[loop.variables[0]] = run_wishes(analyzer(), facts_, loop, fast, fast).tensor_run;
    // Where each iteration has a row of its own, a longer run only spreads a warp's accesses further.
    for_accesses(loop.body, [&](const Access& access, Use) {
      const auto moves = [&](const Expr& index) { return uses(index, loop.variables[fast]); };
      if (access.buffer->scope == Scope::Global && any_of(access.indices, moves) && !moves(access.indices.back()))
        run = std::max<int64_t>(run, 1);
    });
    return {stmt};
  }

  VectorFacts facts_;
  Map<Variable, int64_t> runs_;
};

}  // namespace tile::detail
