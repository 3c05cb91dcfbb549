// Maps a Parallel loop to threads: by its layout if it uses fragments, and otherwise so that accesses coalesce.
#pragma once

#include "tile/gpu/capabilities.hpp"
#include "tile/gpu/lower/shuffled_read.hpp"
#include "tile/gpu/lower/thread_mapping.hpp"
#include "tile/gpu/lower/version_interior.hpp"
#include "tile/gpu/vectorize/peel_rows.hpp"
#include "tile/gpu/vectorize/run_wishes.hpp"
#include "tile/gpu/vectorize/vectorizer.hpp"

namespace tile::detail {

/// A short axis that interleaves with another along a tensor's row, such as the colours of pixels, becomes a loop of
/// each iteration. A thread's run then covers whole vectors.
inline ParallelFor with_interleaved_axis_inside(ParallelFor loop) {
  constexpr int64_t longest = 4;
  const Block body = loop.layout ? Block() : with_indices_written_out(loop.body);
  for (size_t axis = loop.variables.size(); axis-- > 0 && loop.variables.size() > 1;) {
    const Variable counter = loop.variables[axis];
    const Expr extent = loop.extents[axis];
    if (!is_literal(extent) || integer_of(extent) > longest) continue;
    bool interleaves = false;
    for_accesses(body, [&](const Access& access, Use) {
      if (access.buffer->scope != Scope::Global || access.indices.empty()) return;
      const Linear last = to_linear(access.indices.back());
      interleaves =
          interleaves || (last.coefficient_of(counter) == 1 && any_of(loop.variables, [&](const Variable& other) {
                            return other != counter && last.coefficient_of(other) == integer_of(extent);
                          }));
    });
    if (!interleaves) continue;
    loop.body = Block{For{counter, extent, loop.body, LoopKind::Unrolled}};
    loop.variables.erase(loop.variables.begin() + axis);
    loop.extents.erase(loop.extents.begin() + axis);
    break;
  }
  return loop;
}

/// Turns one Parallel loop into a per-thread region.
class ParallelLowering {
 public:
  ParallelLowering(const VectorFacts& facts, const RegisterFile& registers, Analyzer& analyzer, const ParallelFor& loop)
      : facts_(facts),
        registers_(registers),
        analyzer_(analyzer),
        loop_(loop),
        written_out_(with_indices_written_out(loop.body)) {}

  Stmt result() {
    Block code = loop_.layout ? over_registers(*loop_.layout) : over_threads();
    if (share_of_a_thread() >= fewest_versioned)
      code = with_interior_version(analyzer_, {loop_.variables, loop_.extents, written_out_}, code);
    return loop_.layout ? registers_.on_holders(std::move(code)) : PerThread{std::move(code)};
  }

 private:
  static constexpr int64_t fewest_versioned = 4;  // iterations of a thread

  Bindings bindings_for(const Exprs& coordinate) const {
    Bindings bindings;
    for (size_t axis = 0; axis < coordinate.size(); ++axis) bindings[loop_.variables[axis]] = coordinate[axis];
    return bindings;
  }

  RunWishes wishes_along(size_t axis, size_t other_axis) {
    return run_wishes(analyzer_, facts_, {loop_.variables, loop_.extents, written_out_}, axis, other_axis);
  }

  /// The iterations that each thread may take at once, so that none is idle.
  int64_t share_of_a_thread() const {
    Interval points{1, 1};
    for (const Expr& extent : loop_.extents) points = points * analyzer_.range(extent);
    return static_cast<int64_t>(
        std::bit_floor(to_bits(std::max<int64_t>(points.high / integer_of(registers_.launch().threads), 1))));
  }

  /// For a loop that touches no fragment, of any extents.
  Block over_threads() {
    const auto fast = static_cast<size_t>(fast_axis_of({loop_.variables, loop_.extents, written_out_}));
    for (size_t axis = 0; axis < loop_.extents.size(); ++axis) {
      if (Optional<Block> blocks = axis != fast ? in_blocks(fast, axis) : std::nullopt) return std::move(*blocks);
    }
    if (Optional<Block> parts = peeled(fast)) return std::move(*parts);
    const int64_t run = std::min(wishes_along(fast, fast).run, share_of_a_thread());
    Vectorizer vectorizer(analyzer_, facts_);
    Block runs = in_runs(fast, run, vectorizer);
    return run == 1 || vectorizer.gains_from_lanes() ? runs : in_runs(fast, 1, vectorizer);
  }

  /// For rows that start anywhere: vectors from each row's first boundary on, and its ends an element for each thread.
  Optional<Block> peeled(size_t fast) {
    const Optional<PeeledRows> rows =
        facts_.vectors && facts_.aligned
            ? peel_rows(analyzer_, {loop_.variables, loop_.extents, written_out_}, fast, share_of_a_thread())
            : std::nullopt;
    if (!rows) return std::nullopt;
    Vectorizer vectorizer(analyzer_, facts_);
    Block block = ParallelLowering(facts_, registers_, analyzer_, rows->middles).in_runs(fast, rows->width, vectorizer);
    if (!vectorizer.joins_most()) return std::nullopt;
    append(block, ParallelLowering(facts_, registers_, analyzer_, rows->ends).in_runs(fast, 1, vectorizer));
    return block;
  }

  void assume_inside(const Exprs& coordinate) {
    for (size_t axis = 0; axis < coordinate.size(); ++axis)
      analyzer_.assume(both(less_equal(0, coordinate[axis]), less(coordinate[axis], loop_.extents[axis])));
  }

  /// Each thread takes `run` neighbouring iterations at a time. A run that the extent cuts short goes lane by lane.
  Block in_runs(size_t fast, int64_t run, Vectorizer& vectorizer) {
    const Expr& extent = loop_.extents[fast];
    Exprs extents = loop_.extents;
    extents[fast] = analyzer_.simplify(ceil_div(extent, run));
    std::swap(extents[fast], extents.back());
    return spread_over_threads(registers_.launch(), extents, [&](Exprs coordinate) -> Block {
      std::swap(coordinate[fast], coordinate.back());
      const Lanes lanes{make_variable("lane"), run};
      const Expr first = coordinate[fast] = coordinate[fast] * run;
      const Expr is_whole = analyzer_.is_multiple(extent, run) ? truth(true) : less_equal(first + run, extent);
      const Analyzer::Scope scope(analyzer_);
      assume_inside(coordinate);
      analyzer_.assume(less_equal(first + run, extent));
      coordinate[fast] = first + lanes.variable;
      const Block body = substitute(loop_.body, bindings_for(coordinate));
      if (is_literal(is_whole)) return vectorizer.over_lanes(body, lanes);
      return {Branch{is_whole, vectorizer.over_lanes(body, lanes), {For{lanes.variable, extent - first, body}}}};
    });
  }

  /// For a loop that transposes: each thread takes a small matrix, whose rows and columns are both vectors, and a warp
  /// takes a matrix of those, so that it uses whole sectors on both sides.
  Optional<Block> in_blocks(size_t first_axis, size_t second_axis) {
    constexpr int64_t largest_block = 64;
    constexpr int64_t largest_body = 4;
    std::array axes{first_axis, second_axis};
    if (!is_literal(loop_.extents[axes[0]]) || !is_literal(loop_.extents[axes[1]]) ||
        std::ssize(loop_.body) > largest_body || !all_of(loop_.body, KindList<Let, Store>::holds))
      return std::nullopt;
    std::array wishes{wishes_along(axes[0], axes[1]), wishes_along(axes[1], axes[0])};
    if (!wishes[0].transposes || !wishes[1].transposes) return std::nullopt;
    if (wishes[1].stores || (wishes[1].in_tensor() && !wishes[0].in_tensor())) {
      std::swap(axes[0], axes[1]);
      std::swap(wishes[0], wishes[1]);
    }
    const std::array extents{integer_of(loop_.extents[axes[0]]), integer_of(loop_.extents[axes[1]])};
    std::array runs{power_of_two_factor(extents[0], wishes[0].run), power_of_two_factor(extents[1], wishes[1].run)};
    // A tensor's vectors matter more than a shared tile's.
    while (runs[0] * runs[1] > std::min(largest_block, share_of_a_thread()))
      runs[runs[1] > 1 && (!wishes[1].in_tensor() || runs[1] >= runs[0]) ? 1 : 0] /= 2;
    if (runs[1] == 1 && !wishes[1].in_tensor()) return std::nullopt;

    const int64_t warp = registers_.gpu().warp_width;
    // Stores like whole lines, but lanes that lie a block of rows apart meet in a shared tile's banks.
    const bool is_narrow = runs[0] == wishes[0].run && runs[0] > 1 && !wishes[1].in_tensor();
    const int64_t across = power_of_two_factor(extents[0] / runs[0], is_narrow ? 4 : 8);
    const std::array lanes{across, power_of_two_factor(extents[1] / runs[1], std::max<int64_t>(warp / across, 1))};
    Exprs grid = loop_.extents;
    for (size_t side = 0; side < 2; ++side) grid[axes[side]] = extents[side] / runs[side] / lanes[side];
    grid.emplace_back(lanes[1]);
    grid.emplace_back(lanes[0]);
    Vectorizer vectorizer(analyzer_, facts_);
    return spread_over_threads(registers_.launch(), grid, [&](Exprs corner) {
      for (size_t side = 0; side < 2; ++side) {
        corner[axes[side]] = (corner[axes[side]] * lanes[side] + corner.back()) * runs[side];
        corner.pop_back();
      }
      Block block;
      for (Expr& index : corner) index = add_let(block, "corner", analyzer_.simplify(index));
      for (int64_t point = 0; point < runs[0] * runs[1]; ++point) {
        Exprs at = corner;
        at[axes[0]] = at[axes[0]] + point % runs[0];
        at[axes[1]] = at[axes[1]] + point / runs[0];
        append(block, with_new_names(loop_.body, bindings_for(at)));
      }
      return vectorizer.in_order(block);
    });
  }

  Block in_registers(const Block& body, const Exprs& offset) const {
    return map_accesses(body, [&](const Access& access) {
      if (access.buffer->scope != Scope::Fragment) return access;
      // Every thread uses the register that thread 0 does, whose iteration is the offset itself.
      return registers_.at(access.buffer, substitute(access.indices, bindings_for(offset)));
    });
  }

  /// Every replica of an iteration updates its own registers, and only the first writes to memory.
  Block once_per_element(const Block& block, const FragmentLayout& layout) const {
    const Expr first = registers_.is_first_replica(layout.threads);
    const List<FragmentUse> uses = fragment_uses(loop_);
    if (!any_of(uses, [](const FragmentUse& use) { return use.writes; })) return only_if(first, block);
    return rewrite(block, [&](const Stmt& stmt) {
      bool writes_memory = stmt.is<Print>();
      for_own_accesses(stmt, [&](const Access& access, Use use) {
        writes_memory |= is_write(use) && access.buffer->scope != Scope::Local;
      });
      return writes_memory ? only_if(first, {stmt}) : Block{stmt};
    });
  }

  Block over_registers(const FragmentLayout& layout) {
    constexpr int64_t longest_run = widest_access_bytes;  // of one-byte elements
    Digits digits = layout.registers;
    int64_t run = 1;
    int fast = 0;
    if (!digits.empty() && digits[0].stride == 1) {
      fast = digits[0].axis;
      run = power_of_two_factor(std::gcd(digits[0].extent, layout.shape[fast]), longest_run);
      digits[0] = {digits[0].extent / run, fast, run};
    }
    const auto one_run = [&](const Block& statements, Exprs offset, const Lanes& lanes) {
      const Expr exists = registers_.exists(layout, offset);
      const Analyzer::Scope scope(analyzer_);
      assume_inside(registers_.coordinate(layout, offset));
      offset[fast] = offset[fast] + lanes.variable;
      const Block body =
          substitute(in_registers(statements, offset), bindings_for(registers_.coordinate(layout, offset)));
      return only_if(exists, Vectorizer(analyzer_, facts_).over_lanes(body, lanes));
    };
    const Lanes lanes{make_variable("lane"), run};
    List<ShuffledRead> reads = shuffled_reads(loop_, registers_);
    if (reads.empty()) {
      return once_per_element(
          for_each_register(digits, layout.shape.size(),
                            [&](const Exprs& offset) { return one_run(loop_.body, offset, lanes); }),
          layout);
    }
    // Each run has shuffles of its own, in which padding and replicas take part too.
    Block block;
    for (const ShuffledRead& read : reads) block.emplace_back(read.declaration());
    for (int64_t first = 0; first < span(layout.registers); first += run) {
      Replacements fetched;
      for (ShuffledRead& read : reads)
        fetched[load(read.access())] = load(read.fetch(first, run, lanes.variable, block));
      const Block code = one_run(with_replaced(loop_.body, fetched), to_exprs(coordinate_of(layout, 0, first)), lanes);
      append(block, with_new_names(once_per_element(code, layout), {}));
    }
    return block;
  }

  const VectorFacts& facts_;
  const RegisterFile& registers_;
  Analyzer& analyzer_;
  const ParallelFor& loop_;
  Block written_out_;  // the body, with its indices written out
};

}  // namespace tile::detail
