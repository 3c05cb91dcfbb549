// Maps a Parallel loop to threads: by its layout if it uses fragments, and otherwise so that accesses coalesce.
#pragma once

#include "tile/gpu/capabilities.hpp"
#include "tile/gpu/lower/thread_mapping.hpp"
#include "tile/gpu/lower/vectorize_lanes.hpp"

namespace tile::detail {

/// Turns one Parallel loop into a per-thread region.
class ParallelLowering {
 public:
  ParallelLowering(const TensorFacts& tensors, const RegisterFile& registers, Analyzer& analyzer,
                   const ParallelFor& loop)
      : gpu_(registers.gpu()), tensors_(tensors), registers_(registers), analyzer_(analyzer), loop_(loop) {}

  Stmt result() {
    return loop_.layout ? registers_.on_holders(over_registers(*loop_.layout)) : PerThread{over_threads()};
  }

 private:
  Bindings bindings_for(const Exprs& coordinate) const {
    Bindings bindings;
    for (size_t axis = 0; axis < coordinate.size(); ++axis) bindings[loop_.variables[axis]] = coordinate[axis];
    return bindings;
  }

  Block vectorized(const Block& body, const Variable& lane, int64_t run) {
    if (run == 1 || body.empty()) return substitute(body, {{lane, 0}});
    // No access may cross a fence.
    if (!gpu_.has(CopyKind::Vector) || contains<MemoryFence>(body)) return {For{lane, run, body, LoopKind::Unrolled}};
    const LaneBody parts(body, lane);
    const Branch* branch = parts.common_branch();
    if (branch == nullptr) return LaneVectorizer(analyzer_, body, lane, run, tensors_).result();
    Block block = parts.invariant();
    block.emplace_back(
        Branch{branch->condition, vectorized(branch->then, lane, run), vectorized(branch->otherwise, lane, run)},
        parts.per_lane()[0].location());
    return block;
  }

  /// Accesses in a loop, or under a branch that parts the lanes, stay scalar, and are then coalesced only without runs.
  static bool gains_from_runs(const Block& body, const Variable& lane) {
    const LaneBody parts(body, lane);
    if (const Branch* branch = parts.common_branch())
      return gains_from_runs(branch->then, lane) || gains_from_runs(branch->otherwise, lane);
    return any_of(body, KindList<Let, Store>::holds);
  }

  /// The most elements that one access of the loop can move along `axis`, unless that would leave threads idle.
  int64_t widest_run(size_t axis) {
    if (!gpu_.has(CopyKind::Vector)) return 1;
    const int64_t widest = gpu_.copy(CopyKind::Vector)->most_bytes;
    const bool adds = any_of(loop_.body, [&](const Stmt& stmt) { return tensors_.adds_as_vector(stmt); });
    const Variable lane = make_variable("lane");
    const Bindings split{{loop_.variables[axis], make_variable("run") * widest + lane}};
    int64_t run = 1;
    for_accesses(loop_.body, [&](const Access& access, Use use) {
      if ((use == Use::Update && !adds) || access.buffer->scope == Scope::Local) return;
      const Optional<Access> start =
          contiguous_start(analyzer_, {access.buffer, substitute(access.indices, split)}, lane);
      if (start) run = std::max(run, aligned_count(analyzer_, *start, widest, tensors_.aligned));
    });
    Interval points{1, 1};
    for (const Expr& extent : loop_.extents) points = points * analyzer_.range(extent);
    while (run > 1 && (points.high / run < integer_of(registers_.launch().threads) ||
                       run > analyzer_.range(loop_.extents[axis]).high))
      run /= 2;
    return adds || gains_from_runs(loop_.body, loop_.variables[axis]) ? run : 1;
  }

  /// For a loop that touches no fragment, of any extents. A run that the extent cuts short goes lane by lane.
  Block over_threads() {
    const auto fast = static_cast<size_t>(fast_axis_of(loop_));
    const int64_t run = widest_run(fast);
    const Expr& extent = loop_.extents[fast];
    Exprs extents = loop_.extents;
    extents[fast] = analyzer_.simplify(ceil_div(extent, run));
    std::swap(extents[fast], extents.back());
    return spread_over_threads(registers_.launch(), extents, [&](Exprs coordinate) -> Block {
      std::swap(coordinate[fast], coordinate.back());
      const Variable lane = make_variable("lane");
      const Expr first = coordinate[fast] * run;
      coordinate[fast] = first + lane;
      const Block body = substitute(loop_.body, bindings_for(coordinate));
      if (analyzer_.is_multiple(extent, run)) return vectorized(body, lane, run);
      return {Branch{less_equal(first + run, extent), vectorized(body, lane, run), {For{lane, extent - first, body}}}};
    });
  }

  Block in_registers(const Exprs& offset) const {
    return map_accesses(loop_.body, [&](const Access& access) {
      if (access.buffer->scope != Scope::Fragment) return access;
      Exprs own_offset;
      for (const int axis : loop_axes_of(access, loop_).value_or(List<int>()))
        own_offset.push_back(axis == no_axis ? Expr(0) : offset[axis]);
      ensure(own_offset.size() == access.indices.size(), "a fragment in a lowered loop is used regularly");
      return registers_.at(access.buffer, own_offset);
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
    const Block block = for_each_register(digits, layout.shape.size(), [&](Exprs offset) {
      const Expr exists = registers_.exists(layout, offset);
      const Variable lane = make_variable("lane");
      offset[fast] = offset[fast] + lane;
      return only_if(
          exists,
          vectorized(substitute(in_registers(offset), bindings_for(registers_.coordinate(layout, offset))), lane, run));
    });
    return once_per_element(block, layout);
  }

  const GpuCapabilities& gpu_;
  const TensorFacts& tensors_;
  const RegisterFile& registers_;
  Analyzer& analyzer_;
  const ParallelFor& loop_;
};

}  // namespace tile::detail
