// A parallel merge sort, as loops. Each iteration sorts a run of entries with a network, and then in every round makes
// a run of the merge of two sorted lists, whose start it finds by a binary search (the merge path).
#pragma once

#include <algorithm>
#include <bit>

#include "tile/ir/region.hpp"
#include "tile/ops/sort_entries.hpp"

namespace tile::detail {

/// Adds its statements to a block. First `put` must run for each of `count` entries of each line, and then `sort`.
class MergeSort {
 public:
  /// The work is cut into about `workers` parts. The tiles have `scope`.
  MergeSort(Block& block, const SortEntries& entries, int64_t lines, int64_t count, int64_t workers, Scope scope)
      : block_(block),
        entries_(entries),
        lines_(lines),
        count_(count),
        scope_(scope),
        // An odd length puts neighbouring runs in different banks.
        run_(std::min({ceil_div(lines * count, workers) | 1, longest_run, count})),
        size_(round_up(count, run_)),
        tiles_(add_tiles()) {}

  Block put(const Expr& line, const Expr& position, const Exprs& entry) const {
    return stores(tiles_, line * size_ + position, entry);
  }
  Exprs at(const Expr& line, const Expr& position) const { return loads(tiles_, line * size_ + position); }

  /// Brings the first `wanted` entries of each line into order. Lists are cut to that length as they grow.
  void sort(int64_t wanted) {
    if (size_ > count_)
      each(size_ - count_,
           [&](const Expr& line, const Expr& extra) { return put(line, count_ + extra, entries_.padding()); });
    if (run_ > 1)
      each(size_ / run_, [&](const Expr& line, const Expr& part) { return sort_run(line * size_ + part * run_); });
    List<Buffer> spare = size_ > run_ ? add_tiles() : List<Buffer>();
    for (int64_t width = run_, held = size_; width < held; std::swap(tiles_, spare)) {
      const int64_t merged = std::min(2 * width, round_up(wanted, run_));
      const int64_t made = held / (2 * width) * merged + std::min(held % (2 * width), merged);
      each(made / run_, [&](const Expr& line, const Expr& part) {
        const Expr first = floor_div(part, merged / run_) * (2 * width);
        const auto bound = [&](int64_t lists) { return line * size_ + minimum(first + lists * width, held); };
        return merge({bound(0), bound(1), bound(2)}, floor_mod(part, merged / run_) * run_, width, spare,
                     line * size_ + part * run_);
      });
      width = merged;
      held = made;
    }
  }

 private:
  static constexpr int64_t longest_run = 33;

  List<Buffer> add_tiles() const {
    List<Buffer> tiles;
    for (const DType word : entries_.words()) {
      tiles.push_back(make_tile("entries", word, scope_, {lines_ * size_}));
      block_.emplace_back(Allocate{tiles.back()});
    }
    return tiles;
  }

  template <std::invocable<Expr, Expr> Body>
  void each(int64_t count, const Body& body) {
    block_.emplace_back(make_parallel({lines_, count}, [&](const Exprs& at) { return body(at[0], at[1]); }));
  }

  static Exprs loads(const List<Buffer>& tiles, const Expr& place) {
    Exprs entry;
    for (const Buffer& tile : tiles)
      entry.push_back(load(tile, place.defined() ? Exprs{cast_to(index_type, place)} : Exprs()));
    return entry;
  }
  static Block stores(const List<Buffer>& tiles, const Expr& place, const Exprs& entry) {
    Block block;
    for (size_t i = 0; i < tiles.size(); ++i)
      block.emplace_back(Store{{tiles[i], place.defined() ? Exprs{place} : Exprs()}, entry[i]});
    return block;
  }

  /// Batcher's odd-even merge sort, which takes any length.
  Block sort_run(const Expr& first) const {
    Block block;
    List<Exprs> run;
    for (int64_t i = 0; i < run_; ++i) run.push_back(SortEntries::named(block, "entry", loads(tiles_, first + i)));
    for (int64_t sorted = 1; sorted < run_; sorted *= 2) {
      for (int64_t gap = sorted; gap > 0; gap /= 2) {
        for (int64_t low = 0; low + gap < run_; ++low) {
          const bool starts_pair = gap == sorted ? (low & gap) == 0 : (low & gap) != 0;
          if (starts_pair && low / (2 * sorted) == (low + gap) / (2 * sorted))
            put_in_order(block, run[low], run[low + gap]);
        }
      }
    }
    for (int64_t i = 0; i < run_; ++i) append(block, stores(tiles_, first + i, run[i]));
    return block;
  }

  static void put_in_order(Block& block, Exprs& a, Exprs& b) {
    const bool is_short = a[0]->type == DType::UInt32;
    const Expr keeps = is_short ? Expr() : add_let(block, "keeps", SortEntries::comes_before(a, b));
    Exprs low =
        SortEntries::named(block, "low", is_short ? Exprs{minimum(a[0], b[0])} : SortEntries::chosen(keeps, a, b));
    // As a second choice, a long word would be compared again.
    for (size_t i = 0; i < b.size(); ++i)
      b[i] = add_let(block, "high",
                     is_short ? maximum(a[i], b[i]) : binary(Op::BitXor, binary(Op::BitXor, a[i], low[i]), b[i]));
    a = std::move(low);
  }

  static Access variable(Block& block, const char* name, const Expr& value) {
    Access scalar{make_tile(name, value->type, Scope::Local, {})};
    append(block, {Allocate{scalar.buffer}, Store{scalar, value}});
    return scalar;
  }

  /// A run of the merge of the two lists between `bounds`, from its entry number `skipped`, to `place` of `into`.
  Block merge(Exprs bounds, const Expr& skipped, int64_t width, const List<Buffer>& into, const Expr& place) const {
    const auto small = [](const Expr& value) { return cast_to(DType::Int32, value); };
    Block block;
    for (Expr& bound : bounds) bound = add_let(block, "bound", small(bound));
    // The places of the two lists' next entries always add up to this, plus what has been taken since.
    const Expr sum = add_let(block, "sum", bounds[0] + bounds[1] + small(skipped));
    const Expr last = add_let(block, "last", minimum(bounds[0] + small(skipped), bounds[1]));
    const Access left = variable(block, "left", maximum(bounds[0], sum - bounds[2]));
    for (auto step = static_cast<int64_t>(std::bit_floor(to_bits(width))); step > 0; step /= 2) {
      // Where the search has ended, the probe changes nothing, and only has to stay inside the lists.
      const Expr probe = add_let(block, "probe", minimum(load(left) + small(step), last));
      const Expr goes_on = SortEntries::comes_before(loads(tiles_, maximum(probe - small(1), bounds[0])),
                                                     loads(tiles_, minimum(sum - probe, bounds[2] - small(1))));
      block.emplace_back(Store{left, choose(goes_on, probe, load(left))});
    }

    const Access right = variable(block, "right", sum - load(left));
    const auto next_of = [&](const Expr& at, const Expr& end) {
      return SortEntries::chosen(less(at, end), loads(tiles_, at), entries_.padding());
    };
    List<Buffer> heads[2];
    for (const Expr& word : next_of(load(left), bounds[1])) heads[0].push_back(variable(block, "head", word).buffer);
    for (const Expr& word : next_of(load(right), bounds[2])) heads[1].push_back(variable(block, "head", word).buffer);
    block.push_back(make_loop("step", run_, LoopKind::Unrolled, [&](const Expr& step) {
      const Exprs a = loads(heads[0], {});
      const Exprs b = loads(heads[1], {});
      Block one;
      const Expr from_left = add_let(one, "from_left", SortEntries::comes_before(a, b));
      append(one, stores(into, place + step, SortEntries::chosen(from_left, a, b)));
      if (run_ == 1) return one;
      const Expr next = add_let(one, "next", choose(from_left, load(left), load(right)) + small(1));
      const Exprs fresh = SortEntries::named(one, "fresh", next_of(next, choose(from_left, bounds[1], bounds[2])));
      append(one,
             {Store{left, choose(from_left, next, load(left))}, Store{right, choose(from_left, load(right), next)}});
      append(one, stores(heads[0], {}, SortEntries::chosen(from_left, fresh, a)));
      append(one, stores(heads[1], {}, SortEntries::chosen(from_left, b, fresh)));
      return one;
    }));
    return block;
  }

  Block& block_;
  const SortEntries& entries_;
  int64_t lines_;
  int64_t count_;
  Scope scope_;
  int64_t run_;
  int64_t size_;  // of a line, with padding
  List<Buffer> tiles_;
};

}  // namespace tile::detail
