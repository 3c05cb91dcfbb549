// A reduction as per-thread code: a fold over registers, a butterfly of shuffles, and a pass through shared memory.
#pragma once

#include "tile/gpu/lower/thread_mapping.hpp"
#include "tile/gpu/statements.hpp"
#include "tile/ops/reduce.hpp"

namespace tile::detail {

/// A reduction between whole fragments: register digits fold, lane digits shuffle, and warp digits meet in shared
/// memory. Every replica folds in the same order, so all hold the same bits.
class ReduceLowering {
 public:
  ReduceLowering(const Reduce& reduce, const RegisterFile& registers)
      : ReduceLowering(reduce, registers.layout(reduce.source.buffer), registers) {}
  ReduceLowering(const MergePartials& merge, const RegisterFile& registers)
      : ReduceLowering({merge.op, whole(merge.partials.buffer), whole(merge.partials.buffer), merge.axis},
                       merge.layout.value(), registers) {}

  Block result() const {
    if (reduce_.partial) return {registers_.on_holders(fold_registers())};
    Block local = each_result([&](const Access& result, const Exprs&) -> Block {
      return {Store{result, reduce_.identity()}};
    });
    append(local, fold_registers());
    return merged(std::move(local));
  }

  /// After `local`, folds what the threads hold.
  Block merged(Block local = {}) const {
    append(local, each_result([&](const Access& result, const Exprs&) { return fold_lanes(result); }));
    Block block{registers_.on_holders(std::move(local))};
    append(block, fold_warps());
    return block;
  }

 private:
  /// Up to this many warps' results are read by every thread. More are shared out among the lanes.
  static constexpr int64_t most_serial_parts = 4;
  static constexpr int64_t most_pinned_partials = 256;
  ReduceLowering(Reduce reduce, const FragmentLayout& source, const RegisterFile& registers)
      : reduce_(std::move(reduce)),
        registers_(registers),
        source_(source),
        target_(registers.layout(reduce_.target.buffer)),
        warp_width_(registers.gpu().warp_width),
        threads_(split_at(source_.threads, warp_width_)) {}

  Store fold_into(const Access& result, const Expr& value) const {
    return {result, binary(reduce_.op, load(result), value)};
  }

  Block each_result(FunctionRef<Block(const Access&, const Exprs&)> body) const {
    return for_each_register(target_.registers, target_.shape.size(), [&](const Exprs& offset) {
      return body(registers_.at(reduce_.target.buffer, offset), offset);
    });
  }

  Block fold_registers() const {
    return for_each_register(source_.registers, source_.shape.size(), [&](const Exprs& offset) {
      Exprs kept;
      for (const int axis : reduce_.kept_axes()) kept.push_back(axis == no_axis ? Expr(0) : offset[axis]);
      const Expr term = cast_to(reduce_.fold_type(), load(registers_.at(reduce_.source.buffer, offset)));
      return only_if(registers_.exists(source_, offset), {fold_into(registers_.at(reduce_.target.buffer, kept), term)});
    });
  }

  Block fold_lanes(const Access& result) const {
    const int64_t lanes = std::min(span(threads_), warp_width_);
    Block block;
    int64_t place = 1;
    for (const Digit& digit : threads_) {
      for (int64_t mask = place; digit.axis == reduce_.axis && mask < std::min(place * digit.extent, lanes);
           mask *= 2) {
        const Variable other = make_variable("other", reduce_.fold_type());
        append(block,
               {Shuffle{other, load(result), literal(DType::Int32, to_bits(mask)), lanes}, fold_into(result, other)});
      }
      place *= digit.extent;
    }
    return block;
  }

  bool is_same_in_a_warp() const {
    int64_t place = 1;
    for (const Digit& digit : threads_) {
      if (place < warp_width_ && digit.axis != reduce_.axis && digit.axis != no_axis) return false;
      place *= digit.extent;
    }
    return true;
  }

  /// The lanes of a warp share the `count` parts out, and shuffle what they find.
  Block fold_by_lanes(const Access& result, int64_t count, FunctionRef<Access(const Expr&)> partial) const {
    const int64_t lanes = std::min(warp_width_, static_cast<int64_t>(std::bit_floor(to_bits(count))));
    const Expr lane = floor_mod(registers_.thread(), lanes);
    Block block{Store{result, load(partial(lane))},
                make_loop("round", ceil_div(count, lanes) - 1, LoopKind::Unrolled, [&](const Expr& round) {
                  const Expr part = (round + 1) * lanes + lane;
                  return only_if(less(part, count), {fold_into(result, load(partial(part)))});
                })};
    for (int64_t mask = 1; mask < lanes; mask *= 2) {
      const Variable other = make_variable("other", reduce_.fold_type());
      append(block, {Shuffle{other, load(result), literal(DType::Int32, to_bits(mask)), warp_width_},
                     fold_into(result, other)});
    }
    return block;
  }

  Block fold_warps() const {
    // Numbers the warps that hold parts of one result. Lanes on the axis now hold the same value, like replicas.
    Digits parts = threads_;
    Digits copies = threads_;
    int64_t count = 1;
    int64_t place = 1;
    for (size_t i = 0; i < threads_.size(); ++i) {
      const bool on_axis = threads_[i].axis == reduce_.axis;
      const bool is_part = on_axis && place >= warp_width_;
      parts[i] = {threads_[i].extent, is_part ? 0 : no_axis, count};
      if (on_axis && !is_part) copies[i].axis = no_axis;
      if (is_part) count *= threads_[i].extent;
      place *= threads_[i].extent;
    }
    if (count == 1) return {};

    Exprs shape = to_exprs(target_.shape);
    shape.insert(shape.begin(), count);
    const Buffer partials = make_tile("partials", reduce_.fold_type(), Scope::Shared, shape);
    const auto partial = [&](const Expr& part, const Exprs& offset) {
      Access access{partials, registers_.coordinate(target_, offset)};
      access.indices.insert(access.indices.begin(), part);
      return access;
    };
    const Block share = each_result([&](const Access& result, const Exprs& offset) {
      return only_if(registers_.exists(target_, offset),
                     {Store{partial(coordinate_of(parts, registers_.thread(), 1)[0], offset), load(result)}});
    });
    const Block gather = each_result([&](const Access& result, const Exprs& offset) {
      if (count > most_serial_parts && is_same_in_a_warp())
        return only_if(registers_.exists(target_, offset),
                       fold_by_lanes(result, count, [&](const Expr& part) { return partial(part, offset); }));
      const Stmt rest = make_loop("part", count - 1, LoopKind::Unrolled, [&](const Expr& part) -> Block {
        return {fold_into(result, load(partial(part + 1, offset)))};
      });
      return only_if(registers_.exists(target_, offset), {Store{result, load(partial(0, offset))}, rest});
    });
    // Bytes of its own spare the next reduction a barrier.
    const bool small = product(integers_of(shape)) <= most_pinned_partials;
    return {Allocate{.buffer = partials, .pinned = small},
            registers_.on_holders(only_if(registers_.is_first_replica(copies), share)), registers_.on_holders(gather)};
  }

  Reduce reduce_;
  const RegisterFile& registers_;
  const FragmentLayout& source_;
  const FragmentLayout& target_;
  int64_t warp_width_;
  Digits threads_;
};

}  // namespace tile::detail
