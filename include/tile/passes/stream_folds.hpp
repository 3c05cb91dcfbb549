// Reductions and scans of sources that are too long to hold, or whose length is known only at the call.
#pragma once

#include <bit>
#include "tile/ops/operations.hpp"
#include "tile/ops/plain_reductions.hpp"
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

/// Scans a chunk at a time, and carries each line's total on.
inline Block scan_with_carry(const Scan& scan, const Exprs& shape) {
  const Reduce fold = scan.as_reduction();
  const Expr& chunk = shape[scan.axis];
  const Buffer carry = make_tile("carry", fold.fold_type(), Scope::Shared, fold.kept_shape());
  const Buffer terms = make_tile("terms", fold.fold_type(), Scope::Shared, shape);
  const Buffer sums = make_tile("sums", fold.fold_type(), Scope::Shared, shape);
  const auto line_of = [&](Exprs at) {
    at.erase(at.begin() + scan.axis);
    return at.empty() ? Exprs{0} : at;
  };
  const auto each_chunk = [&](const Expr& number) -> Block {
    const auto step = [&](const Exprs& at) { return number * chunk + at[scan.axis]; };
    const Stmt read = make_parallel(shape, [&](const Exprs& at) -> Block {
      const Expr term = cast_to(fold.fold_type(), fold.term(scan.along(line_of(at), step(at))));
      return {Store{{terms, at}, choose(less(step(at), fold.length()), term, fold.identity())}};
    });
    const Stmt write = make_parallel(shape, [&](const Exprs& at) {
      const Expr total = binary(scan.op, load(carry, line_of(at)), load(sums, at));
      return only_if(less(step(at), fold.length()), {Store{element_of(scan.target, scan.along(line_of(at), step(at))),
                                                           cast_to(scan.target.buffer->type, total)}});
    });
    const Stmt carry_on = make_parallel(fold.kept_shape(), [&](const Exprs& line) -> Block {
      Exprs last = shape.size() > 1 ? line : Exprs{};
      last.insert(last.begin() + scan.axis, chunk - 1);
      return {Store{{carry, line}, binary(scan.op, load(carry, line), load(sums, last))}};
    });
    return {read, Scan{scan.op, whole(terms), whole(sums), scan.axis}, write, carry_on};
  };
  return {Allocate{carry}, Allocate{terms}, Allocate{sums}, Fill{whole(carry), fold.identity()},
          make_loop("chunk", ceil_div(fold.length(), chunk), LoopKind::Serial, each_chunk)};
}

/// Leaves only plain reductions, and no reduction or scan by the block whose source has a dynamic length, or more than
/// `most_held` elements for each thread.
///
///   reduce(add, X[0 +: n], total)     becomes     for chunk: parallel i: totals[i] += X[2048 * chunk + i]
///                                                 reduce(add, totals, total)
struct StreamFolds {
  static constexpr Contract contract{.name = "stream_folds"};

  static Function run(Function function, int64_t most_held) {
    constexpr int64_t loads_in_flight = 16;  // for each thread
    constexpr int64_t scanned_at_once = 2048;
    return map_launches(std::move(function), [&](const Launch& launch) {
      const int64_t threads = integer_of(launch.threads);
      const auto is_long = [&](const Reduce& fold) {
        if (fold.target.buffer->scope == Scope::Local || fold.source.buffer->scope == Scope::Fragment ||
            fold.source.buffer->scope == Scope::Local)
          return false;
        return !is_literal(fold.length()) || (product(integers_of(shape_of(fold.source))) / threads > most_held &&
                                              integer_of(fold.length()) > loads_in_flight);
      };
      return rewrite(launch.body, [&](const Stmt& stmt) -> Block {
        // No tile can stand for an empty source.
        const auto is_empty = [](const Region& source) {
          return any_of(shape_of(source),
                        [](const Expr& extent) { return is_literal(extent) && integer_of(extent) < 1; });
        };
        if ((stmt.is<Reduce>() && is_empty(stmt.as<Reduce>()->source)) ||
            (stmt.is<Scan>() && is_empty(stmt.as<Scan>()->source)))
          return stmt.is<Scan>() ? Block() : of_no_terms(*stmt.as<Reduce>());
        if (const auto* reduce = stmt.as<Reduce>())
          return is_long(*reduce) ? reduction_in_chunks(*reduce, chunk_shape(*reduce, loads_in_flight * threads))
                                  : as_plain_reductions(*reduce);
        const auto* scan = stmt.as<Scan>();
        if (scan == nullptr || scan->source.buffer->scope != Scope::Global || !is_long(scan->as_reduction()) ||
            !scan->can_stream())
          return {stmt};
        // With a line for every other thread, each scans its own from end to end.
        if (2 * product(integers_of(scan->as_reduction().kept_shape())) > threads)
          return is_literal(scan->as_reduction().length()) ? Block{stmt} : scan->meaning();
        return scan_with_carry(*scan, chunk_shape(scan->as_reduction(), scanned_at_once));
      });
    });
  }
};

}  // namespace tile::detail
