// Reductions and scans of sources that are too long to hold, or whose length is known only at the call.
#pragma once

#include <bit>
#include "tile/ops/operations.hpp"
#include "tile/ops/plain_reductions.hpp"
#include "tile/passes/fold_fusion.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// The source's shape, with a length that gives about `elements` in all.
inline Exprs chunk_shape(const Reduce& fold, int64_t elements) {
  Exprs shape = shape_of(fold.source);
  const int64_t lines = product(integers_of(fold.kept_shape()));
  shape[fold.axis] = static_cast<int64_t>(std::bit_floor(to_bits(std::max<int64_t>(elements / lines, 1))));
  return shape;
}

/// Each element of a fragment folds every chunk's element at its place, and the fragment is reduced once.
inline Block reduction_in_chunks(const Reduce& reduce, const Exprs& shape) {
  const Expr& chunk = shape[reduce.axis];
  Block block;
  const Region totals = working_tile(block, reduce.target, "totals", reduce.fold_type(), shape);
  block.emplace_back(Fill{totals, reduce.identity()});
  Region chunks = totals;  // for a position: the chunk that had the best
  if (reduce.position) {
    chunks = working_tile(block, reduce.target, "chunks", DType::Int32, shape);
    block.emplace_back(Fill{chunks, number(DType::Int32, 0)});
  }
  const auto take_in = [&](const Expr& number, bool is_whole) -> Block {
    return {make_parallel(shape, [&](const Exprs& at) {
      Exprs from = at;
      from[reduce.axis] = number * chunk + at[reduce.axis];
      return only_if(is_whole ? truth(true) : less(from[reduce.axis], reduce.length()),
                     reduce.take_in(from, element_of(totals, at), element_of(chunks, at), number));
    })};
  };
  const Expr whole_chunks = floor_div(maximum(reduce.length(), 0), chunk);
  block.push_back(
      make_loop("chunk", whole_chunks, LoopKind::Serial, [&](const Expr& number) { return take_in(number, true); }));
  append(block, only_if(less(whole_chunks * chunk, reduce.length()), take_in(whole_chunks, false)));
  const auto index = [&](const Exprs& at) {
    return cast_to(index_type, load(element_of(chunks, at))) * chunk + at[reduce.axis];
  };
  append(block, reduce.position ? position_of_best(reduce, totals, index)
                                : Block{Reduce{reduce.op, totals, reduce.target, reduce.axis, reduce.accumulates}});
  return block;
}

inline Block of_no_terms(const Reduce& reduce) {
  const Expr result = reduce.position ? number(DType::Int32, 0) : reduce.identity();
  const Stmt loop =
      make_parallel(shape_of(reduce.target), [&](const Exprs& at) -> Block { return {reduce.finish(at, result)}; });
  return reduce.target.buffer->scope == Scope::Local ? without_parallel_loops({loop}) : Block{loop};
}

/// Whether there are enough lines for threads to scan one each, and that reads neighbours or short rows.
inline bool suits_a_line_for_each_thread(const Scan& scan, int64_t threads) {
  const int64_t lines = product(integers_of(scan.as_reduction().kept_shape()));
  return scan.axis + 1 == std::ssize(shape_of(scan.source)) ? lines > 2 * threads : 2 * lines > threads;
}

/// The meaning of a scan that can stream. One in place needs no copy then.
inline Block scan_line_by_line(Scan scan) {
  const Buffer target = scan.target.buffer;
  scan.target.buffer = make_tile(target->name, target->type, target->scope, target->shape);
  return redirect(scan.meaning(), scan.target.buffer, target);
}

/// Scans a chunk at a time, and carries each line's total on. Chunks take turns at the two rows of `carry`.
inline Block scan_with_carry(const Scan& scan, const Exprs& shape) {
  const Reduce fold = scan.as_reduction();
  const Expr& chunk = shape[scan.axis];
  Exprs lines = fold.kept_shape();
  lines.insert(lines.begin(), 2);
  const Buffer carry = make_tile("carry", fold.fold_type(), Scope::Shared, lines);
  const Region terms = whole(make_tile("terms", fold.fold_type(), Scope::Fragment, shape));
  const auto each_chunk = [&](const Expr& number) -> Block {
    // A reversed scan takes the same chunks from the last, so that they stay aligned.
    const Expr first = (scan.reverse ? ceil_div(fold.length(), chunk) - 1 - number : number) * chunk;
    const auto in_line = [&](Exprs at) { return at[scan.axis] = first + at[scan.axis], at; };
    const auto exists = [&](const Exprs& at) { return less(first + at[scan.axis], fold.length()); };
    const auto carried = [&](Exprs at, const Expr& turn) {
      at.erase(at.begin() + scan.axis);
      if (at.empty()) at.emplace_back(0);
      at.insert(at.begin(), floor_mod(turn, 2));
      return Access{carry, at};
    };
    const auto read_all = [&](bool is_whole) {
      return make_parallel(shape, [&](const Exprs& at) -> Block {
        const Expr term = cast_to(fold.fold_type(), fold.term(in_line(at)));
        return {Store{{terms.buffer, at}, choose(is_whole ? truth(true) : exists(at), term, fold.identity())}};
      });
    };
    const Stmt read = Branch{less_equal(first + chunk, fold.length()), {read_all(true)}, {read_all(false)}};
    const auto total = [&](const Exprs& at) {
      return binary(scan.op, load(carried(at, number)), load(terms.buffer, at));
    };
    const Stmt write = make_parallel(shape, [&](const Exprs& at) {
      return only_if(exists(at),
                     {Store{element_of(scan.target, in_line(at)), cast_to(scan.target.buffer->type, total(at))}});
    });
    const Stmt carry_on = make_parallel(shape, [&](const Exprs& at) {
      return only_if(equal(at[scan.axis], scan.reverse ? 0 : integer_of(chunk) - 1),
                     {Store{carried(at, number + 1), total(at)}});
    });
    return {Allocate{terms.buffer}, read, Scan{scan.op, terms, terms, scan.axis, scan.reverse}, write, carry_on};
  };
  return {Allocate{carry}, Fill{whole(carry), fold.identity()},
          make_loop("chunk", ceil_div(fold.length(), chunk), LoopKind::Serial, each_chunk)};
}

/// For the folds of one launch that have a dynamic length, or more than `most_held` elements for each thread.
class FoldStreamer {
 public:
  FoldStreamer(const Launch& launch, int64_t most_held)
      : launch_(launch), threads_(integer_of(launch.threads)), most_held_(most_held) {}

  /// Streams those whose terms or results pass through a tile that nothing else uses, and drops that tile.
  Block with_tiles_fused() {
    if (!contains<Reduce>(launch_.body) && !contains<Scan>(launch_.body)) return launch_.body;
    walk(launch_.body, [&](const Stmt& stmt) {
      for_own_accesses(stmt, [&](const Access& access, Use) { uses_[access.buffer] += stmt.is<Allocate>() ? 0 : 1; });
    });
    const Block body = fused(launch_.body);
    return rewrite(body, [&](const Stmt& stmt) {
      return stmt.is<Allocate>() && dropped_.contains(stmt.as<Allocate>()->buffer) ? Block() : Block{stmt};
    });
  }

  Block result() {
    return rewrite(with_tiles_fused(), [&](const Stmt& stmt) -> Block {
      const auto* scan = stmt.as<Scan>();
      if (scan == nullptr && !stmt.is<Reduce>()) return {stmt};
      const Reduce fold = scan != nullptr ? scan->as_reduction() : *stmt.as<Reduce>();
      // No tile can stand for an empty source.
      if (any_of(shape_of(fold.source),
                 [](const Expr& extent) { return is_literal(extent) && integer_of(extent) < 1; }))
        return scan != nullptr ? Block() : of_no_terms(fold);
      const bool streams = is_long(fold) && is_addressed(fold.source) && fold.target.buffer->scope != Scope::Local &&
                           (scan == nullptr || (is_addressed(fold.target) && scan->can_stream()));
      return streams           ? streamed(stmt, fold.source, fold.target)
             : scan != nullptr ? Block{stmt}
                               : as_plain_reductions(fold);
    });
  }

 private:
  static constexpr int64_t loads_in_flight = 16;  // for each thread

  static bool is_addressed(const Region& region) {
    return region.buffer->scope == Scope::Global || region.buffer->scope == Scope::Shared;
  }
  bool is_long(const Reduce& fold) const {
    return !is_literal(fold.length()) || (product(integers_of(shape_of(fold.source))) / threads_ > most_held_ &&
                                          integer_of(fold.length()) > loads_in_flight);
  }

  Block streamed(const Stmt& stmt, const Region& source, const Region& target) const {
    if (const auto* found = stmt.as<Reduce>()) {
      Reduce reduce = *found;
      reduce.source = source;
      return reduction_in_chunks(reduce, chunk_shape(reduce, loads_in_flight * threads_));
    }
    const Scan scan{stmt.as<Scan>()->op, source, target, stmt.as<Scan>()->axis, stmt.as<Scan>()->reverse};
    if (suits_a_line_for_each_thread(scan, threads_)) return scan_line_by_line(scan);
    return scan_with_carry(scan, chunk_shape(scan.as_reduction(), loads_in_flight * threads_));
  }

  Block fused(const Block& block) {
    List<Block> parts;
    for (const Stmt& stmt : block)
      parts.push_back({map_blocks(stmt, [&](const Block& inner) { return fused(inner); })});
    Set<int64_t> taken;
    for (size_t position = 0; position < block.size(); ++position) {
      const Optional<FusedFold> chain = FusedFold::at(block, position, uses_);
      if (!chain || !is_long(chain->fold()) ||
          any_of(chain->positions(), [&](size_t one) { return taken.contains(static_cast<int64_t>(one)); }))
        continue;
      for (const size_t one : chain->positions()) parts[one].clear(), taken.insert(static_cast<int64_t>(one));
      dropped_.insert_all(chain->tiles());
      parts[position] = located(chain->streamed([&](const Region& source, const Region& target) {
        return streamed(block[position], source, target);
      }),
                                block[position].location());
    }
    Block result;
    for (const Block& part : parts) append(result, part);
    return result;
  }

  const Launch& launch_;
  int64_t threads_;
  int64_t most_held_;
  UseCounts uses_;
  BufferSet dropped_;
};

/// Leaves only plain reductions, and no reduction or scan by the block whose source has a dynamic length, or more than
/// `most_held` elements for each thread and need not be held.
///
///   reduce(add, X[0 +: n], total)     becomes     for chunk: parallel i: totals[i] += X[2048 * chunk + i]
///                                                 reduce(add, totals, total)
struct StreamFolds {
  static constexpr Contract contract{.name = "stream_folds"};

  static Function run(Function function, int64_t most_held) {
    return map_launches(std::move(function),
                        [&](const Launch& launch) { return FoldStreamer(launch, most_held).result(); });
  }
};

}  // namespace tile::detail
