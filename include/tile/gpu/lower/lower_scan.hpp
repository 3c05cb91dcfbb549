// A scan as per-thread code: over registers, then lanes by shuffles, then warps through shared memory.
#pragma once

#include "tile/gpu/lower/thread_mapping.hpp"
#include "tile/ops/scan.hpp"

namespace tile::detail {

/// A scan of a whole fragment in place, in any layout. The digits along the axis are taken from the shortest stride up.
/// Each scans the totals that the one before it left, and on the way back each hands down what precedes its groups.
class ScanLowering {
 public:
  ScanLowering(const Scan& scan, const RegisterFile& registers)
      : scan_(scan),
        registers_(registers),
        layout_(registers.layout(scan.source.buffer)),
        warp_width_(registers.gpu().warp_width),
        threads_(split_at(layout_.threads, warp_width_)),
        identity_(scan.as_reduction().identity()) {}

  Block result() {
    const Values terms{registers_.array(scan_.source.buffer), layout_.registers};
    if (is_padded(layout_)) {
      each(terms, [&](const Exprs& at) -> Block {
        return {Store{terms.at(at), choose(registers_.exists(layout_, at), load(terms.at(at)), identity_)}};
      });
    }
    List<Values> preceding;
    Values totals = terms;
    for (const Level& level : levels()) {
      const Values before = declared("before", totals.digits);
      totals = level.place == 0            ? over_registers(level.digit, totals, before)
               : level.place < warp_width_ ? over_lanes(level, totals, before)
                                           : over_warps(level, totals, before);
      preceding.push_back(before);
    }
    preceding.insert(preceding.begin(), terms);
    for (size_t i = preceding.size() - 1; i > 0; --i) {
      const Values& lower = preceding[i - 1];
      each(lower, [&](const Exprs& at) -> Block { return {fold_into(lower.at(at), load(preceding[i].at(at)))}; });
    }
    end_region();
    return block_;
  }

 private:
  /// A register for each value of some of the layout's register digits.
  struct Values {
    Buffer array;
    Digits digits;

    Access at(const Exprs& offset) const { return {array, {number_of(digits, offset, false)}}; }
  };
  struct Level {
    Digit digit;
    int64_t place;  // in the thread's number; 0 for a register's digit
  };

  List<Level> levels() const {
    List<Level> all;
    for (const Digit& digit : layout_.registers) all.push_back({digit, 0});
    int64_t place = 1;
    for (const Digit& digit : threads_) all.push_back({digit, std::exchange(place, place * digit.extent)});
    all.erase_if([&](const Level& level) { return level.digit.axis != scan_.axis || level.digit.extent == 1; });
    sort_stably(all, [](const Level& a, const Level& b) { return a.digit.stride < b.digit.stride; });
    return all;
  }

  Values declared(const char* name, const Digits& digits) {
    const Buffer array = make_tile(name, identity_->type, Scope::Local, {span(digits)});
    block_.emplace_back(Allocate{array});
    return {array, digits};
  }
  void each(const Values& values, FunctionRef<Block(const Exprs&)> body) {
    append(region_, for_each_register(values.digits, layout_.shape.size(), body));
  }
  void end_region() { block_.push_back(registers_.on_holders(std::exchange(region_, {}))); }
  Store fold_into(const Access& result, const Expr& value) const {
    return {result, binary(scan_.op, load(result), value)};
  }
  Expr digit_of_thread(int64_t place, int64_t extent) const {
    return floor_mod(floor_div(registers_.thread(), place), extent);
  }

  // Each of these fills `before` with the fold of the `terms` that precede along the digit, and gives the fold of all.

  Values over_registers(const Digit& digit, const Values& terms, const Values& before) {
    Digits others = terms.digits;
    others.erase_if([&](const Digit& one) { return one == digit; });
    Values totals = declared("total", others);
    each(totals, [&](const Exprs& line) -> Block {
      const Stmt steps = unrolled("step", digit.extent, [&](const Expr& step) -> Block {
        Exprs at = line;
        at[digit.axis] = at[digit.axis] + (scan_.reverse ? Expr(digit.extent - 1) - step : step) * digit.stride;
        return {Store{before.at(at), load(totals.at(line))}, fold_into(totals.at(line), load(terms.at(at)))};
      });
      return {Store{totals.at(line), identity_}, steps};
    });
    return totals;
  }

  /// A butterfly, which gives both at once.
  Values over_lanes(const Level& level, const Values& terms, const Values& before) {
    Values totals = declared("total", terms.digits);
    each(totals, [&](const Exprs& at) {
      Block block{Store{before.at(at), identity_}, Store{totals.at(at), load(terms.at(at))}};
      for (int64_t mask = level.place; mask < level.place * level.digit.extent; mask *= 2) {
        const Variable other = make_variable("other", identity_->type);
        const Expr follows = equal(digit_of_thread(mask, 2), scan_.reverse ? 0 : 1);
        append(block, {Shuffle{other, load(totals.at(at)), literal(DType::Int32, to_bits(mask)),
                               std::min(span(threads_), warp_width_)},
                       fold_into(before.at(at), choose(follows, other, identity_)), fold_into(totals.at(at), other)});
      }
      return block;
    });
    forget(level.digit);
    return totals;
  }

  Values over_warps(const Level& level, const Values& terms, const Values& before) {
    // Numbers the threads that hold different lines, or different later parts of one.
    Digits lines = threads_;
    int64_t count = 1;
    for (Digit& digit : lines) {
      const bool counts = digit.axis != no_axis && digit != level.digit;
      digit = {digit.extent, counts ? 0 : no_axis, count};
      count *= counts ? digit.extent : 1;
    }
    const Buffer parts =
        make_tile("parts", identity_->type, Scope::Shared, {span(terms.digits), count, level.digit.extent});
    const auto part = [&](const Exprs& at, const Expr& number) {
      return Access{parts, {terms.at(at).indices[0], coordinate_of(lines, registers_.thread(), 1)[0], number}};
    };
    const Expr own = digit_of_thread(level.place, level.digit.extent);
    Values totals = declared("total", terms.digits);
    block_.emplace_back(Allocate{parts});
    each(terms, [&](const Exprs& at) {
      return only_if(registers_.is_first_replica(threads_), {Store{part(at, own), load(terms.at(at))}});
    });
    end_region();
    each(totals, [&](const Exprs& at) -> Block {
      const Stmt steps = unrolled("part", level.digit.extent, [&](const Expr& step) -> Block {
        const Expr number = scan_.reverse ? Expr(level.digit.extent - 1) - step : step;
        return {Store{before.at(at), choose(equal(number, own), load(totals.at(at)), load(before.at(at)))},
                fold_into(totals.at(at), load(part(at, number)))};
      });
      return {Store{before.at(at), identity_}, Store{totals.at(at), identity_}, steps};
    });
    forget(level.digit);
    return totals;
  }

  /// The threads along a digit now hold the same totals, like replicas.
  void forget(const Digit& digit) { find_item(threads_, digit)->axis = no_axis; }

  const Scan& scan_;
  const RegisterFile& registers_;
  const FragmentLayout& layout_;
  int64_t warp_width_;
  Digits threads_;
  Expr identity_;
  Block block_;
  Block region_;
};

}  // namespace tile::detail
