// From a tile's coordinates to threads and registers.
#pragma once

#include "tile/analysis/fragment_use.hpp"
#include "tile/gpu/capabilities.hpp"
#include "tile/layout/standard.hpp"

namespace tile::detail {

/// Shares the points of `extents` among the block's threads, neighbours in the last axis to neighbouring threads.
inline Block spread_over_threads(const Launch& launch, const Exprs& extents, FunctionRef<Block(const Exprs&)> body) {
  constexpr int64_t unrolled_rounds = 16;
  const int64_t threads = integer_of(launch.threads);
  const bool fixed = all_of(extents, [](const Expr& extent) { return is_literal(extent); });
  Expr points = fixed ? product(integers_of(extents)) : 1;
  for (size_t axis = 0; axis < extents.size() && !fixed; ++axis) points = points * maximum(extents[axis], 0);

  const bool unrolled = fixed && integer_of(points) <= unrolled_rounds * threads;
  const Expr rounds = fixed ? Expr(ceil_div(integer_of(points), threads)) : ceil_div(points, threads);
  return {make_loop("round", rounds, unrolled ? LoopKind::Unrolled : LoopKind::Serial, [&](const Expr& round) {
    const Expr point = round * threads + launch.thread;
    Exprs coordinate(extents.size());
    Expr rest = point;
    for (size_t axis = extents.size(); axis-- > 1;) {
      coordinate[axis] = floor_mod(rest, extents[axis]);
      rest = floor_div(rest, extents[axis]);
    }
    coordinate[0] = rest;
    return only_if(less(point, points), body(coordinate));
  })};
}

/// The register arrays that stand for a launch's fragments.
class RegisterFile {
 public:
  RegisterFile(const Launch& launch, const GpuCapabilities& gpu)
      : launch_(launch), gpu_(gpu), layouts_(fragment_layouts(launch.body)) {
    for (const auto& [fragment, layout] : layouts_) {
      arrays_[fragment] = make_tile(fragment->name, fragment->type, Scope::Local, {span(layout.registers)});
    }
  }

  const Launch& launch() const { return launch_; }
  const GpuCapabilities& gpu() const { return gpu_; }
  Expr thread() const { return launch_.thread; }
  const FragmentLayout& layout(const Buffer& fragment) const { return layouts_.at(fragment); }
  const Buffer& array(const Buffer& fragment) const { return arrays_.at(fragment); }

  /// The register that holds the element at `offset` from this thread's first.
  Access at(const Buffer& fragment, const Exprs& offset) const {
    return {array(fragment), {number_of(layout(fragment).registers, offset, false)}};
  }

  /// A per-thread region for the threads that hold fragments.
  Stmt on_holders(Block body) const {
    return PerThread{
        only_if(less(thread(), fragment_threads(integer_of(launch_.threads), gpu_.warp_width)), std::move(body))};
  }

  /// The element at `offset` from this thread's first.
  Exprs coordinate(const FragmentLayout& layout, const Exprs& offset) const {
    Exprs sum = coordinate_of(layout.threads, thread(), offset.size());
    for (size_t axis = 0; axis < sum.size(); ++axis) sum[axis] = sum[axis] + offset[axis];
    return sum;
  }

  /// Whether that element is real, and not padding.
  Expr exists(const FragmentLayout& layout, const Exprs& offset) const {
    const Exprs at = coordinate(layout, offset);
    Expr real = truth(true);
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (cover(layout, static_cast<int>(axis)) > layout.shape[axis])
        real = both(real, less(at[axis], layout.shape[axis]));
    }
    return real;
  }

  /// Whether this thread is zero in each of `digits` that has no axis.
  Expr is_first_replica(const Digits& digits) const {
    Expr first = truth(true);
    int64_t place = 1;
    for (const Digit& digit : digits) {
      if (digit.axis == no_axis) first = both(first, equal(floor_mod(floor_div(thread(), place), digit.extent), 0));
      place *= digit.extent;
    }
    return first;
  }

 private:
  const Launch& launch_;
  const GpuCapabilities& gpu_;
  FragmentLayouts layouts_;
  BufferMap arrays_;
};

inline Stmt unrolled(const char* name, int64_t extent, FunctionRef<Block(const Expr&)> body) {
  return make_loop(name, extent, LoopKind::Unrolled, body);
}

inline Stmt zeroed(const Buffer& array) {
  return unrolled("r", integer_of(array->shape[0]), [&](const Expr& r) -> Block {
    return {Store{{array, {r}}, number(array->type, 0)}};
  });
}

/// Adds all of `partial` to the registers from `total`.
inline Stmt added(const Access& total, const Buffer& partial) {
  return unrolled("r", integer_of(partial->shape[0]), [&](const Expr& r) -> Block {
    return {Store{shifted(total, r), binary(Op::Add, load(shifted(total, r)), load(partial, {r}))}};
  });
}

/// Unrolled loops over register digits, the last outermost. `body` gets the offset that they add up to.
inline Block for_each_register(const Digits& digits, size_t rank, FunctionRef<Block(const Exprs&)> body) {
  List<Variable> counters;
  Exprs offset(rank, 0);
  for (const Digit& digit : digits)
    offset[digit.axis] = offset[digit.axis] + counters.emplace_back(make_variable("r")) * digit.stride;
  Block block = body(offset);
  for (size_t i = 0; i < digits.size(); ++i)
    block = Block{For{counters[i], digits[i].extent, std::move(block), LoopKind::Unrolled}};
  return block;
}

}  // namespace tile::detail
