// The tile operation behind `sort` and `reduce_topk`.
#pragma once

#include "tile/ops/copy.hpp"
#include "tile/ops/merge_sort.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail {

/// The first elements of each line along `axis` in a stable order with NaNs last, as many as the targets hold, and
/// their indices. Either target may be absent. Where a line of dynamic length runs out, they get 0 and -1.
struct Sort {
  static constexpr const char* keyword = "sort";
  Region source;
  Region values;
  Region indices;
  int64_t axis;
  bool descending = false;

  void fields(Fields& f) {
    f.region("source", source, Use::Read);
    f.optional_region("values", values, Use::Write);
    f.optional_region("indices", indices, Use::Write);
    f.number("axis", axis);
    f.flag("descending", descending);
  }

  const Region& any_target() const { return values.buffer ? values : indices; }
  Expr length() const { return shape_of(source)[axis]; }
  int64_t wanted() const { return integer_of(shape_of(any_target())[axis]); }
  int64_t lines() const { return product(integers_of(shape_of(any_target()))) / wanted(); }
  SortEntries entries() const { return {source.buffer->type, descending, length()}; }
  Scope working_scope() const { return any_target().buffer->scope == Scope::Local ? Scope::Local : Scope::Shared; }
  bool is_empty() const {
    return any_of(shape_of(any_target()), [](const Expr& extent) { return integer_of(extent) < 1; });
  }

  /// The number of the line that has this coordinate.
  Expr line_of(const Exprs& at) const {
    Expr line = 0;
    for (int64_t other = 0; other < std::ssize(at); ++other)
      line = other == axis ? line : line * shape_of(source)[other] + at[other];
    return line;
  }
  Expr element(Expr line, const Expr& position) const {
    Exprs at = shape_of(source);
    for (int64_t other = std::ssize(at); other-- > 0;) {
      const Expr extent = std::exchange(at[other], other == axis ? position : floor_mod(line, at[other]));
      if (other != axis) line = floor_div(line, extent);
    }
    return load(element_of(source, at));
  }

  void check(SourceLocation where) const {
    if (!any_target().buffer || axis < 0 || axis >= std::ssize(shape_of(source)))
      fail(where, "`sort` needs a target, and an axis of its source");
    for (const Region* target : {&values, &indices}) {
      if (!target->buffer) continue;
      Exprs shape = shape_of(*target);
      if (!all_of(shape, [](const Expr& extent) { return is_literal(extent); }))
        fail(where, "sorting into {} needs constant extents. Copy the line into a tile, with a pad that comes last",
             describe(*target));
      const bool fits = same_shape(shape, shape_of(any_target())) && shape.size() == shape_of(source).size() &&
                        (!is_literal(length()) || integer_of(shape[axis]) <= integer_of(length()));
      if (fits) shape[axis] = length();
      if (!fits || !same_shape(shape, shape_of(source))) {
        fail(where,
             "sort of {} along axis {} into {}: the extents disagree. The targets have one shape, which is the "
             "source's or shorter on the axis",
             describe(source), axis, describe(*target));
      }
      if ((target->buffer->scope == Scope::Local) != (working_scope() == Scope::Local))
        fail(where, "only one of the targets is a Local. Make it both or neither");
    }
    if (is_literal(length()) && integer_of(length()) >= INT32_MAX)
      fail(where, "{} is too long to sort. Take it in parts of under 2^31 elements", describe(source));
  }

  /// Writes the targets from the entries that `sorted` has in order.
  Stmt results_of(const MergeSort& sorted) const {
    const SortEntries format = entries();
    return make_parallel(shape_of(any_target()), [&](const Exprs& at) {
      Block block;
      const Exprs entry = SortEntries::named(block, "entry", sorted.at(line_of(at), at[axis]));
      const Expr index = add_let(block, "index", format.index_of(entry, !is_literal(length())));
      if (indices.buffer) block.emplace_back(Store{element_of(indices, at), cast_to(indices.buffer->type, index)});
      if (!values.buffer) return block;
      const Expr value = cast_to(values.buffer->type, format.element_of(block, entry));
      const Expr exists = is_literal(length()) ? truth(true) : less_equal(number(DType::Int32, 0), index);
      block.emplace_back(Store{element_of(values, at), choose(exists, value, number(value->type, 0))});
      return block;
    });
  }

  /// Sorts every element, in about `workers` parts. The length is a constant.
  Block by_merging(int64_t workers) const {
    const SortEntries format = entries();
    Block block;
    MergeSort all(block, format, lines(), integer_of(length()), workers, working_scope());
    block.emplace_back(make_parallel(shape_of(source), [&](const Exprs& at) {
      Block one;
      const Exprs entry = format.entry_of(one, load(element_of(source, at)), at[axis]);
      append(one, all.put(line_of(at), at[axis], entry));
      return one;
    }));
    all.sort(wanted());
    block.push_back(results_of(all));
    return block;
  }

  Block meaning() const {
    constexpr int64_t run = 7;
    if (is_empty()) return {};
    return is_literal(length()) ? by_merging(ceil_div(lines() * integer_of(length()), run)) : by_insertion();
  }

  /// Each element moves down a list of the first so far, and pushes the last one out.
  Block by_insertion() const {
    const SortEntries format = entries();
    Block block;
    const MergeSort first(block, format, lines(), wanted(), 1, working_scope());
    block.emplace_back(make_parallel({lines()}, [&](const Exprs& at) -> Block {
      const auto insert = [&](const Expr& position) {
        Block one;
        const Exprs entry = format.entry_of(one, element(at[0], position), position);
        const Stmt moves = make_loop("moved", wanted(), LoopKind::Serial, [&](const Expr& moved) {
          const Expr place = wanted() - 1 - moved;
          const Exprs before = first.at(at[0], place - 1);
          Block lands = first.put(at[0], place, entry);
          lands.emplace_back(BreakLoop{});
          return Block{Branch{both(less(0, place), SortEntries::comes_before(entry, before)),
                              first.put(at[0], place, before), lands}};
        });
        append(one, only_if(SortEntries::comes_before(entry, first.at(at[0], wanted() - 1)), {moves}));
        return one;
      };
      return {make_loop("place", wanted(), LoopKind::Serial,
                        [&](const Expr& place) { return first.put(at[0], place, format.padding()); }),
              make_loop("position", length(), LoopKind::Serial, insert)};
    }));
    block.push_back(results_of(first));
    return block;
  }
};

}  // namespace tile::detail
