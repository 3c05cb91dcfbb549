// Interleaves a pipelined loop's mma.sync with its ldmatrix and cp.async, so that the tensor cores always have work.
#pragma once

#include "tile/backend/cuda/lower/warp_gemm.hpp"

namespace tile::detail {

/// Register double buffering. Each step's operands are loaded during the MMAs of the step before, and a later
/// iteration's copies start among them. So the operands of an iteration's last step wait in registers until the next
/// iteration's barrier has passed:
///
///   held = zeros
///   for each iteration:
///     wait for its copies
///     for each step along K:  load it;  start some copies;  MMA on held;  held = it
///   MMA on held
class OverlappedMmaLoop {
 public:
  /// Whether pipeline_loops has left `loop` for this: then it has only an AsyncWait, Lets, Allocates, gemms, and a
  /// region of AsyncMoves into other slots than the gemms read, with its commit.
  static bool suits(const For& loop) {
    return any_of(loop.body, [](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      return gemm != nullptr && gemm->plan.left_in_flight && gemm->plan.scope == MmaScope::Warp;
    });
  }

  OverlappedMmaLoop(const For& loop, const RegisterFile& registers) : loop_(loop), registers_(registers) {
    for (const Stmt& stmt : loop.body) {
      if (const auto* gemm = stmt.as<Gemm>()) {
        const WarpGemm warp(*gemm, registers);
        for (int64_t k = 0; k < warp.steps(); ++k)
          steps_.push_back({warp, k, warp.make_a(), warp.make_b(warp.b_loads()), stmt.location()});
      } else if (const auto* region = stmt.as<PerThread>()) {
        copies_ = region->body;
      } else if (!stmt.is<AsyncCommit>()) {
        preamble_.push_back(stmt);
      }
    }
  }

  Block result() const {
    const Step& last = steps_.back();
    Block region;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      if (&step != &last) append(region, {Allocate{step.a}, Allocate{step.b}});
      append(region, on_holders(step, load_operands(step)));
      append(region, part_of(copies_, static_cast<int64_t>(i), static_cast<int64_t>(steps_.size())));
      const Step& previous = i == 0 ? last : steps_[i - 1];
      append(region, on_holders(previous, {multiply(previous)}));
    }
    Block iteration = preamble_;
    append(iteration, {PerThread{region}, AsyncCommit{}});
    return {Allocate{last.a}, Allocate{last.b}, PerThread{{zeroed(last.a), zeroed(last.b)}},
            For{loop_.variable, loop_.extent, iteration},
            PerThread{only_if(less(0, loop_.extent), on_holders(last, {multiply(last)}))}};
  }

 private:
  struct Step {
    WarpGemm warp;
    int64_t number;
    Buffer a;
    Buffer b;
    SourceLocation location;
  };

  Block on_holders(const Step& step, Block body) const {
    return located(registers_.on_holders(std::move(body)).as<PerThread>()->body, step.location);
  }

  static Block load_operands(const Step& step) {
    return {step.warp.load_a(step.a, step.number), unrolled("n", step.warp.b_loads(), [&](const Expr& n) -> Block {
              return {step.warp.load_b(step.warp.b_place(step.b, n), step.number, n)};
            })};
  }

  static Stmt multiply(const Step& step) {
    return unrolled("n", step.warp.b_loads(), [&](const Expr& n) -> Block {
      return {step.warp.multiply(origin(step.a), step.warp.b_place(step.b, n), n)};
    });
  }

  /// One of `parts` shares of each unrolled loop of copies. A block of anything else goes whole into the first.
  static Block part_of(const Block& copies, int64_t part, int64_t parts) {
    const bool divides =
        all_of(copies, [](const Stmt& stmt) { return stmt.is<For>() && stmt.as<For>()->kind == LoopKind::Unrolled; });
    if (!divides) return part == 0 ? copies : Block{};
    Block share;
    for (const Stmt& stmt : copies) {
      const For& rounds = *stmt.as<For>();
      const int64_t first = ceil_div(integer_of(rounds.extent) * part, parts);
      const int64_t end = ceil_div(integer_of(rounds.extent) * (part + 1), parts);
      share.push_back(unrolled("round", end - first, [&](const Expr& round) {
                        return substitute(rounds.body, {{rounds.variable, round + first}});
                      }).at(stmt.location()));
    }
    return share;
  }

  const For& loop_;
  const RegisterFile& registers_;
  List<Step> steps_;
  Block preamble_;
  Block copies_;
};

}  // namespace tile::detail
