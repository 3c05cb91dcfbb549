// Interleaves a pipelined loop's mma.sync with its ldmatrix and cp.async, so that the tensor cores always have work.
#pragma once

#include "tile/backend/cuda/lower/warp_gemm.hpp"

namespace tile::detail {

/// Register double buffering. Each step's operands are loaded during the MMAs of the step before. So the operands of an
/// iteration's last step wait in registers while its tiles are released and the next iteration's are awaited. Where
/// the same threads start a later iteration's cp.async, they do so among the MMAs:
///
///   held = zeros
///   for each iteration:
///     wait for its tiles
///     for each step along K:  load it;  start some copies;  MMA on held;  held = it
///     release its tiles
///   MMA on held
class OverlappedMmaLoop {
 public:
  /// Whether pipeline_loops has left `loop` for this: then only its gemms touch their accumulators.
  static bool suits(const For& loop) {
    return any_of(loop.body, [](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      return gemm != nullptr && gemm->plan.left_in_flight && gemm->plan.scope == MmaScope::Warp;
    });
  }

  OverlappedMmaLoop(const For& loop, const RegisterFile& registers) : loop_(loop), registers_(registers) {
    // Without mbarriers, the body has only an AsyncWait, Lets, Allocates, gemms, and a region of AsyncMoves into other
    // slots than the gemms read, with its commit.
    const bool interleaves = !contains<MbarrierWait>(loop.body);
    Block gemms;
    for (const Stmt& stmt : loop.body) {
      if (const auto* gemm = stmt.as<Gemm>()) {
        const WarpGemm warp(*gemm, registers);
        for (int64_t k = 0; k < warp.steps(); ++k)
          steps_.push_back({warp, k, warp.make_a(), warp.make_b(warp.b_loads()), stmt.location()});
        (interleaves ? gemms : body_).push_back(stmt);
      } else if (interleaves && stmt.is<PerThread>()) {
        copies_ = stmt.as<PerThread>()->body;
      } else if (!interleaves || !stmt.is<AsyncCommit>()) {
        body_.push_back(stmt);
      }
    }
    append(body_, gemms);
    if (interleaves) body_.emplace_back(AsyncCommit{});
  }

  /// The statements beside the gemms are still to be lowered.
  Block result() const {
    const Step& last = steps_.back();
    Block iteration;
    for (const Step& step : steps_) {
      if (&step != &last) append(iteration, {Allocate{step.a}, Allocate{step.b}});
    }
    size_t next = 0;
    Block region;  // gemms that follow each other share one, since no barrier may part the copies among them
    for (const Stmt& stmt : body_) {
      if (stmt.is<Gemm>()) {
        for (int64_t left = steps_[next].warp.steps(); left > 0; --left) append(region, overlapped(next++));
        continue;
      }
      if (!region.empty()) iteration.emplace_back(PerThread{std::exchange(region, {})}, steps_[next - 1].location);
      iteration.push_back(stmt);
    }
    if (!region.empty()) iteration.emplace_back(PerThread{region}, last.location);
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

  Block overlapped(size_t number) const {
    const Step& step = steps_[number];
    const Step& previous = number == 0 ? steps_.back() : steps_[number - 1];
    Block block = on_holders(step, load_operands(step));
    append(block, part_of(copies_, static_cast<int64_t>(number), std::ssize(steps_)));
    append(block, on_holders(previous, {multiply(previous)}));
    return block;
  }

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
  Block body_;
  Block copies_;
};

}  // namespace tile::detail
