// Splitting a block among threads, so that a small or uneven grid still uses every core.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/backend/c/reorderable.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// Whether it has one value for a whole launch.
inline bool is_known_before(const Launch& launch, const Expr& value) {
  return !may_fault(value) && !uses_any(value, variables_bound_in({launch}));
}

/// The loop that ends the launch, if a block has no other effect and nothing before reads what it writes. Any thread
/// can then run the block for only some of that loop's iterations. Otherwise null.
inline const ParallelFor* only_effect_of(const Launch& launch) {
  const auto* last = launch.body.empty() ? nullptr : launch.body.back().as<ParallelFor>();
  if (last == nullptr || !is_plain(launch.body) || contains<Fold>(last->body)) return nullptr;
  const auto is_tensor = [](const Buffer& buffer) { return buffer->scope == Scope::Global; };
  const Effects before = effects_of(part_of(launch.body, 0, launch.body.size() - 1));
  BufferSet stored;
  for (const Buffer& buffer : effects_of(last->body).written) {
    if (is_tensor(buffer)) stored.insert(buffer);
  }
  return any_of(before.written, is_tensor) || overlaps(stored, before.read) ? nullptr : last;
}

/// The iterations from `first` up to `end` along one axis of a loop, which fall to one part of a block.
struct Window {
  Block declarations;
  size_t axis;
  Expr first;
  Expr end;

  /// At most `most` parts, which meet at multiples of `step`.
  Window(const ParallelFor& loop, size_t along, int64_t step, const Expr& most) : axis(along) {
    const Expr extent = maximum(loop.extents[axis], 0);
    const Expr steps = ceil_div(extent, step);
    const BlockPart own{make_variable("part"), make_variable("parts"), minimum(most, steps)};
    declarations.emplace_back(own);
    // Both are in range already, but only so can that be proved.
    const auto edge = [&](const Expr& part) { return minimum(maximum(floor_div(steps * part, own.parts), 0), steps); };
    first = add_let(declarations, "first_step", edge(own.part)) * step;
    end = add_let(declarations, "end_of_part", minimum(edge(own.part + 1) * step, extent));
  }

  ParallelFor of(ParallelFor loop) const {
    loop.body = substitute(loop.body, {{loop.variables[axis], first + loop.variables[axis]}});
    loop.extents[axis] = end - first;
    return loop;
  }
};

/// A grid this large keeps every core busy as it is.
inline bool has_blocks_to_spare(const Launch& launch) {
  constexpr double plenty = 512;
  double blocks = 1;
  for (const Expr& extent : launch.grid) blocks *= is_literal(extent) ? static_cast<double>(integer_of(extent)) : 1;
  return blocks >= plenty;
}

/// A block that is one long loop becomes one that several threads can share. lower_gemms does the same for products.
///
///   parallel i < n: Y[i] = f(X[i])      ->      part, parts = block_part(most: n / 32768)
///                                               parallel i < its share of n: Y[first + i] = f(X[first + i])
struct SplitBlocks {
  static constexpr Contract contract{.name = "split_blocks", .needs = Form::NoTileOperations};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      const ParallelFor* loop = only_effect_of(launch);
      const auto is_cheap = [](const Stmt& stmt) { return stmt.is<Let>() || stmt.is<Allocate>(); };
      if (loop == nullptr || has_blocks_to_spare(launch) ||
          !std::all_of(launch.body.begin(), launch.body.end() - 1, is_cheap) ||
          !all_of(loop->extents, [&](const Expr& extent) { return is_known_before(launch, extent); })) {
        return launch.body;
      }
      const Expr most = most_parts(*loop);
      if (Analyzer().range(most).high < 2) return launch.body;
      const Window window(*loop, 0, loop->extents.size() == 1 ? aligned_elements : 1, most);
      Block body = located(window.declarations, launch.body.back().location());
      append(body, launch.body);
      body.back() = Stmt(window.of(*loop), body.back().location());
      return body;
    });
  }

 private:
  static constexpr int64_t shortest_part = 1 << 15;  // iterations, which outlast the waking of a thread
  static constexpr int64_t aligned_elements = 64;    // so that parts share no vector and no cache line

  static Expr most_parts(const ParallelFor& loop) {
    constexpr int64_t enough = 1 << 24;
    Expr iterations = 1;
    for (const Expr& extent : loop.extents)
      iterations = minimum(iterations * minimum(maximum(extent, 0), enough), enough);
    return Analyzer().simplify(floor_div(iterations, shortest_part));
  }
};

}  // namespace tile::detail::cpu
