// The first k of a long line, for many threads, which read it about once and sort only a few times k entries.
//
// The line is cut into runs of one vector each, and those are dealt out to groups. The first k elements lie in the k
// groups whose own first elements come first. Those groups are dealt out again to smaller ones, and so on, until the
// winners have few enough elements to sort. A group's runs are those whose numbers agree modulo a power of two.
#pragma once

#include <bit>

#include "tile/ops/sort.hpp"

namespace tile::detail {

class Tournament {
 public:
  Tournament(const Sort& sort, int64_t threads)
      : sort_(sort),
        entries_(sort.entries()),
        threads_(threads),
        k_(sort.wanted()),
        lines_(sort.lines()),
        run_(sort.source.buffer->scope == Scope::Global && sort.source.extents.back().defined() &&
                     sort.axis + 1 == std::ssize(shape_of(sort.source))
                 ? widest_access_bytes / std::max<int64_t>(bytes_of(sort.source.buffer->type), 2)
                 : 1),
        groups_(static_cast<int64_t>(std::bit_ceil(to_bits(std::max(2 * k_, threads / lines_))))),
        parts_(power_within(groups_ / k_, 4)),
        final_runs_(power_within(groups_ / (k_ * run_), 1)),
        length_(maximum(sort.length(), 0)),
        runs_(floor_div(length_, run_)),
        winners_(make_tile("winners", DType::Int32, Scope::Shared, {lines_, k_})) {}

  /// Otherwise it is as quick to sort all.
  bool gains() const { return !is_literal(sort_.length()) || integer_of(sort_.length()) > 2 * (groups_ + k_ * run_); }

  Block result() const {
    Block block{Allocate{winners_}};
    append(block, round(groups_, groups_, [](const Expr&, const Expr& group) { return group; }));
    const bool is_fixed = is_literal(sort_.length());
    const int64_t most_runs = (is_fixed ? integer_of(sort_.length()) : INT32_MAX) / run_;
    Expr rounds = 0;
    int64_t modulus = groups_;
    for (; modulus * final_runs_ < most_runs; modulus *= parts_)
      rounds = rounds + choose(less(modulus * final_runs_, runs_), 1, 0);
    const auto modulus_after = [&](const Expr& count) {
      return binary(Op::ShiftLeft, groups_, count * std::countr_zero(to_bits(parts_)));
    };
    block.push_back(make_loop("round", rounds, LoopKind::Serial, [&](const Expr& number) {
      const Expr coarse = modulus_after(number);
      return round(k_ * parts_, coarse * parts_, [&](const Expr& line, const Expr& group) {
        return run_of_winner(line, floor_div(group, parts_), coarse, floor_mod(group, parts_));
      });
    }));
    append(block, final_round(modulus_after(rounds), is_fixed ? ceil_div(most_runs, modulus) : final_runs_));
    return block;
  }

 private:
  static constexpr int64_t loads_in_flight = 4;

  static int64_t power_within(int64_t most, int64_t least) {
    return static_cast<int64_t>(std::bit_floor(to_bits(std::max(most, least))));
  }

  /// The number of a winner's run, which is past the last if there is no such winner.
  Expr run_of_winner(const Expr& line, const Expr& winner, const Expr& modulus, const Expr& which) const {
    const Expr best_run = cast_to(index_type, load(winners_, {line, winner}));
    return choose(less(best_run, 0), runs_, binary(Op::BitAnd, maximum(best_run, 0), modulus - 1) + which * modulus);
  }

  /// A run's first element in the order, with the run's number for its index. That breaks ties as its own index would.
  Exprs entry_of_run(Block& block, const Expr& line, const Expr& number) const {
    const Expr first = maximum(minimum(number, runs_ - 1), 0) * run_;
    const DType type = sort_.source.buffer->type;
    const Buffer held = make_tile("run", type, Scope::Local, {run_});
    block.emplace_back(Allocate{held});
    Expr best;
    for (int64_t i = 0; i < run_; ++i) {
      block.emplace_back(Store{{held, {i}}, sort_.element(line, first + i)});
      const Expr element = cast_to(promoted(type), load(held, {i}));
      best = i == 0 ? element : binary(sort_.descending ? Op::Max : Op::Min, best, element);
    }
    return entries_.entry_of(block, best, number);
  }

  /// Finds the winners among `count` groups, each of every `modulus`-th run from its `first_run`.
  Block round(int64_t count, const Expr& modulus, FunctionRef<Expr(const Expr&, const Expr&)> first_run) const {
    Block block;
    MergeSort bests(block, entries_, lines_, count, threads_, Scope::Shared);
    block.emplace_back(make_parallel({lines_, count}, [&](const Exprs& at) {
      Block one;
      const Expr first = add_let(one, "first", first_run(at[0], at[1]));
      Exprs best;
      for (const Expr& word : entries_.padding()) {
        const Buffer scalar = make_tile("best", word->type, Scope::Local, {});
        append(one, {Allocate{scalar}, Store{{scalar}, word}});
        best.push_back(load(scalar, {}));
      }
      one.push_back(
          make_loop("batch", ceil_div(runs_, modulus * loads_in_flight), LoopKind::Serial, [&](const Expr& batch) {
            Block steps;
            for (int64_t i = 0; i < loads_in_flight; ++i) {
              const Expr number = add_let(steps, "run", first + (batch * loads_in_flight + i) * modulus);
              const Exprs entry = entry_of_run(steps, at[0], number);
              const Expr wins =
                  add_let(steps, "wins", both(less(number, runs_), SortEntries::comes_before(entry, best)));
              for (size_t word = 0; word < best.size(); ++word)
                steps.emplace_back(Store{{best[word]->buffer}, choose(wins, entry[word], best[word])});
            }
            return steps;
          }));
      append(one, bests.put(at[0], at[1], best));
      return one;
    }));
    bests.sort(k_);
    block.emplace_back(make_parallel({lines_, k_}, [&](const Exprs& at) -> Block {
      return {Store{{winners_, at}, entries_.index_of(bests.at(at[0], at[1]), true)}};
    }));
    return block;
  }

  /// Sorts the elements of the winners, which have `runs` each, and those after the last whole run.
  Block final_round(const Expr& modulus, int64_t runs) const {
    const int64_t of_winners = k_ * runs * run_;
    const int64_t count = of_winners + (is_literal(sort_.length()) ? integer_of(sort_.length()) % run_ : run_ - 1);
    Block block;
    MergeSort finalists(block, entries_, lines_, count, threads_, Scope::Shared);
    block.emplace_back(make_parallel({lines_, count}, [&](const Exprs& at) {
      Block one;
      const Expr winner = minimum(floor_div(at[1], runs * run_), k_ - 1);
      const Expr number =
          add_let(one, "run", run_of_winner(at[0], winner, modulus, floor_mod(floor_div(at[1], run_), runs)));
      const Expr in_run = choose(less(number, runs_), number * run_ + floor_mod(at[1], run_), length_);
      const Expr index =
          add_let(one, "index", choose(less(at[1], of_winners), in_run, runs_ * run_ + at[1] - of_winners));
      Block found;
      const Exprs entry = entries_.entry_of(found, sort_.element(at[0], index), index);
      append(found, finalists.put(at[0], at[1], entry));
      one.emplace_back(Branch{less(index, length_), found, finalists.put(at[0], at[1], entries_.padding())});
      return one;
    }));
    finalists.sort(k_);
    block.push_back(sort_.results_of(finalists));
    return block;
  }

  const Sort& sort_;
  SortEntries entries_;
  int64_t threads_;
  int64_t k_;
  int64_t lines_;
  int64_t run_;
  int64_t groups_;      // of the first round
  int64_t parts_;       // that each winner is dealt out to
  int64_t final_runs_;  // the most that a winner of the last round has
  Expr length_;
  Expr runs_;       // the whole ones
  Buffer winners_;  // the number of each one's best run, or -1
};

}  // namespace tile::detail
