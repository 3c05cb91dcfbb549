// A reduction or scan with the user's function, for many threads. It needs no identity, and never swaps two operands.
//
// Each iteration folds a run of neighbours, and the runs' totals are folded or scanned in the same way, level by level
// (the up-sweep). For a scan, each iteration then goes over its run again, starting from the total of all before it
// (the down-sweep). The first level is in registers, and the others in shared memory.
#pragma once

#include <bit>

#include "tile/ops/combine.hpp"

namespace tile::detail {

class RunCombiner {
 public:
  RunCombiner(const Combine& combine, int64_t threads)
      : combine_(combine),
        terms_(combine.terms()),
        threads_(threads),
        lines_(product(integers_of(combine.kept_shape()))) {}

  /// Otherwise there are lines enough for each thread to take its own, or they are too short to share.
  bool gains() const {
    const bool lines_coalesce = combine_.axis + 1 < std::ssize(combine_.shape());
    const bool is_short = is_literal(combine_.length()) && integer_of(combine_.length()) < 2 * first_run;
    return !is_short && (lines_coalesce ? 2 * lines_ <= threads_ : lines_ <= 2 * threads_);
  }

  Block result() const {
    Block block;
    const Tiles carry = add_totals(block, 1);
    const Expr length = combine_.length();
    const bool has_fragment =
        any_of(terms_, [&](const Terms& one) { return is_fragment(one.source) || is_fragment(one.target); });
    if (is_literal(length) && (has_fragment || lines_ * integer_of(length) <= 2 * chunk_share * threads_)) {
      append(block, of_chunk(0, integer_of(length), length, {carry, truth(false)}));
    } else {
      append(block, in_chunks(carry));
    }
    if (combine_.scans()) return block;
    const Stmt finish = make_parallel(combine_.kept_shape(), [&](const Exprs& line) {
      Block stores;
      for (size_t i = 0; i < terms_.size(); ++i) {
        const Region& target = terms_[i].target;
        if (target.buffer)
          stores.emplace_back(
              Store{element_of(target, line), cast_to(target.buffer->type, load(carry[i], combine_.along(line, 0)))});
      }
      return stores;
    });
    append(block, only_if(less(0, length), {finish}));
    return block;
  }

 private:
  static constexpr int64_t first_run = 4;  // what a thread holds side by side, of floats
  static constexpr int64_t later_run = 8;
  static constexpr int64_t chunk_share = 16;  // of each thread

  using Tiles = List<Buffer>;  // one for each of the Terms; null where there is no target

  /// The total of the chunks so far, if there were any.
  struct Carry {
    Tiles totals;
    Expr exists;
  };

  static bool is_fragment(const Region& region) { return region.buffer && region.buffer->scope == Scope::Fragment; }
  bool is_reversed() const { return combine_.kind == Combining::ReversedScan; }

  Exprs shape_with(int64_t size) const { return combine_.along(combine_.kept_shape(), size); }

  Tiles add_totals(Block& block, int64_t size) const {
    Tiles tiles;
    for (const Terms& one : terms_) {
      tiles.push_back(make_tile("totals", one.earlier->type, Scope::Shared, shape_with(size)));
      block.emplace_back(Allocate{tiles.back()});
    }
    return tiles;
  }

  /// The whole chunks need no tests. The rest of the line comes last, or first in a reversed scan.
  Block in_chunks(const Tiles& carry) const {
    const auto size = static_cast<int64_t>(std::bit_floor(to_bits(chunk_share * threads_ / lines_)));
    const Expr length = maximum(combine_.length(), 0);
    const Expr whole_chunks = floor_div(length, size);
    const Expr rest = floor_mod(length, size);
    const Stmt loop = make_loop("chunk", whole_chunks, LoopKind::Serial, [&](const Expr& step) {
      return is_reversed() ? of_chunk((whole_chunks - 1 - step) * size, size, size, {carry, less(0, step + rest)})
                           : of_chunk(step * size, size, size, {carry, less(0, step)});
    });
    Block block = only_if(less(0, rest), of_chunk(whole_chunks * size, size, rest,
                                                  {carry, is_reversed() ? truth(false) : less(0, whole_chunks)}));
    block.insert(is_reversed() ? block.end() : block.begin(), loop);
    return block;
  }

  /// The `count` elements from `first` of each line, in fragments of `size`.
  Block of_chunk(const Expr& first, int64_t size, const Expr& count, const Carry& carry) const {
    Block before;
    Block after;
    const auto held = [&](const Region& region, bool is_source) -> Buffer {
      if (!region.buffer || (is_fragment(region) && is_whole(region))) return region.buffer;
      Buffer tile = make_tile("chunk", region.buffer->type, Scope::Fragment, shape_with(size));
      before.emplace_back(Allocate{tile});
      (is_source ? before : after).emplace_back(make_parallel(tile->shape, [&](const Exprs& at) {
        const Access outer = element_of(region, with_position(at, first + at[combine_.axis]));
        return only_if(is_literal(count) ? truth(true) : less(at[combine_.axis], count),
                       {is_source ? Store{{tile, at}, load(outer)} : Store{outer, load(tile, at)}});
      }));
      return tile;
    };
    Tiles sources;
    Tiles targets;
    int64_t run = lines_ * size >= first_run * threads_ ? first_run : 2;
    for (const Terms& one : terms_) {
      sources.push_back(held(one.source, true));
      if (combine_.scans()) targets.push_back(held(one.target, false));
      run = std::min(run, widest_access_bytes / bytes_of(one.source.buffer->type));
    }
    append(before, sweeps({sources, targets, size, count, run}, carry));
    append(before, after);
    return before;
  }

  /// Above the first, a level has no `targets`: each of its totals is replaced by the total of all before it.
  struct Level {
    Tiles tiles;
    Tiles targets;
    int64_t size;
    Expr count;  // of the places that hold something
    int64_t run;

    int64_t runs() const { return ceil_div(size, run); }
    Expr has(const Expr& place) const {
      return is_literal(count) && size % run == 0 ? truth(true) : less(place, count);
    }
  };

  Block sweeps(const Level& level, const Carry& carry) const {
    if (level.runs() == 1)
      return {sweep(level, carry.totals, carry.totals, combine_.scans(), [&](const Expr&) { return carry.exists; })};
    Block block;
    const Tiles totals = add_totals(block, round_up(level.runs(), later_run));
    block.push_back(sweep(level, {}, totals, false, [](const Expr&) { return truth(false); }));
    const Expr count = is_literal(level.count) ? Expr(level.runs()) : ceil_div(level.count, level.run);
    append(block,
           sweeps({totals, {}, level.runs(), count, level.runs() <= 2 * later_run ? level.runs() : later_run}, carry));
    if (!combine_.scans()) return block;
    block.push_back(sweep(level, totals, {}, true, [&](const Expr& run) {
      return binary(Op::Or, carry.exists, is_reversed() ? less(run + 1, count) : less(0, run));
    }));
    return block;
  }

  Exprs with_position(Exprs at, const Expr& position) const {
    at[combine_.axis] = position;
    return at;
  }

  static Tiles add_registers(Block& block, const Level& level) {
    Tiles arrays;
    for (const Buffer& tile : level.tiles) {
      arrays.push_back(make_tile("run", tile->type, Scope::Local, {level.run}));
      block.emplace_back(Allocate{arrays.back()});
    }
    return arrays;
  }

  /// Loads the run `at` into `held`, or stores it `back`.
  Block moves(const Level& level, const Tiles& held, const Exprs& at, bool back) const {
    Block block;
    for (size_t i = 0; i < held.size(); ++i) {
      for (int64_t offset = 0; offset < level.run; ++offset) {
        const Access element{level.tiles[i], with_position(at, at[combine_.axis] * level.run + offset)};
        block.emplace_back(back ? Store{element, load(held[i], {offset})} : Store{{held[i], {offset}}, load(element)});
      }
    }
    return block;
  }

  static Block stored(const List<Access>& totals, const Tiles& tiles, const Exprs& place) {
    Block stores;
    for (size_t i = 0; i < tiles.size(); ++i) {
      if (tiles[i]) stores.emplace_back(Store{{tiles[i], place}, cast_to(tiles[i]->type, load(totals[i]))});
    }
    return stores;
  }

  /// Of a run, after its first step. A reversed one may have begun past the end of the line.
  Expr has_started(const Level& level, const Expr& primed, const Expr& position) const {
    return is_reversed() ? binary(Op::Or, primed, level.has(position + 1)) : truth(true);
  }

  /// Folds each run, beginning with its element of `starts` where it `follows` something, and ending in that of `ends`.
  Stmt sweep(const Level& level, const Tiles& starts, const Tiles& ends, bool writes,
             FunctionRef<Expr(const Expr&)> follows) const {
    return make_parallel(shape_with(level.runs()), [&](const Exprs& at) {
      const Expr first = at[combine_.axis] * level.run;
      const Expr primed = follows(at[combine_.axis]);
      Block block;
      const List<Access> totals = combine_.add_totals(block);
      for (size_t i = 0; i < totals.size(); ++i) {
        const Expr zero = number(totals[i].buffer->type, 0);
        block.emplace_back(Store{totals[i], starts.empty() ? zero : choose(primed, load(starts[i], at), zero)});
      }
      // A run of totals passes through registers, so that it is loaded and stored in vectors.
      const bool is_held = level.tiles[0]->scope == Scope::Shared;
      const Tiles held = is_held ? add_registers(block, level) : level.tiles;
      if (is_held) append(block, moves(level, held, at, false));
      for (int64_t step = 0; step < level.run; ++step) {
        const int64_t offset = is_reversed() ? level.run - 1 - step : step;
        const Expr position = first + offset;
        const Exprs place = is_held ? Exprs{offset} : with_position(at, position);
        const Expr started = step == 0 ? primed : has_started(level, primed, position);
        Block one;
        Exprs values;
        for (const Buffer& tile : held) values.push_back(add_let(one, "term", load(tile, place)));
        if (writes && is_held) append(one, stored(totals, held, place));
        append(one, combine_.take_in(totals, values, started));
        if (writes) append(one, stored(totals, level.targets, place));
        append(block, only_if(level.has(position), one));
      }
      if (writes && is_held) append(block, moves(level, held, at, true));
      append(block, stored(totals, ends, at));
      return only_if(level.has(first), block);
    });
  }

  const Combine& combine_;
  List<Terms> terms_;
  int64_t threads_;
  int64_t lines_;
};

}  // namespace tile::detail
