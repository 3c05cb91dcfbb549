// Finds TMA's boxes in a load that is given by index arithmetic, as a copy from a view is: an im2col matrix, a reshape,
// or every other row. It reads the arithmetic alone, so a loop that spells the same out is served as well.
#pragma once

#include "tile/analysis/tile_load.hpp"
#include "tile/arith/analyzer.hpp"
#include "tile/gpu/atoms.hpp"
#include "tile/layout/standard.hpp"

namespace tile::detail {

/// The box that starts at the tile's element `place`, and is as wide as a slab of its layout.
struct FoundBox {
  List<Variable> place;
  Access corner;
  size_t row_axis;   // the side of the box that counts the tile's rows
  PixelWalk walk{};  // if they do not simply run along that axis
  Exprs offsets{};

  Access corner_at(const Exprs& at) const {
    return {corner.buffer, substitute(corner.indices, bindings_of(place, at))};
  }
  Exprs offsets_at(const Exprs& at) const { return substitute(offsets, bindings_of(place, at)); }
  /// Of one column of `rows` rows.
  List<int64_t> sides(int64_t rows) const {
    List<int64_t> box(corner.indices.size(), 1);
    box[row_axis] = rows;
    return box;
  }
};

/// A tile's rows must count through the tensor's axes as an odometer does. With p = first + row, the indices
///
///   [p / (OH * OW),   p / OW % OH * stride + dy,   p % OW * stride + dx,   channel + column]
///
/// are TMA's im2col mode: the windows' corners walk through a bounding box of OH x OW places, and (dy, dx), less their
/// least values, are the offsets. Where only one axis moves, by single steps, they are an ordinary box.
class BoxFinder {
 public:
  BoxFinder(Analyzer& analyzer, const TileLoad& load, int64_t slab, const CopyAtom& tma)
      : analyzer_(analyzer), load_(load), slab_(slab), tma_(tma), element_(load.source) {
    const Analyzer::Scope scope(analyzer_);
    obstacle_ = search();
  }

  /// Why there is no box, or "".
  const std::string& obstacle() const { return obstacle_; }
  const FoundBox& box() const { return box_; }

 private:
  static constexpr const char* irregular = "it gathers";

  /// An index as `(counter + origin) / below % modulus * step + rest`.
  struct Wheel {
    Expr origin = 0;
    Expr below = 1;
    Expr modulus{};
    int64_t step = 1;
    Expr rest = 0;
  };

  const Variable& row() const { return load_.place[0]; }
  const Variable& column() const { return load_.place[1]; }
  const Exprs& shape() const { return element_.buffer->shape; }
  bool are_equal(const Expr& a, const Expr& b) { return is_literal(analyzer_.simplify(a - b), 0); }

  std::string search() {
    if (load_.place.size() != 2 || shape().size() < 2) return irregular;
    analyzer_.bind_range(row(), load_.tile->shape[0]);
    analyzer_.bind_range(column(), load_.tile->shape[1]);
    separate_tests();

    const size_t last = shape().size() - 1;
    size_t outermost = 0;
    while (outermost < last && !uses(element_.indices[outermost], row())) ++outermost;
    const Optional<Wheel> channel = wheel_of(element_.indices[last], column());
    if (outermost == last || uses(element_.indices[last], row()) || !channel || !rows_count_from(outermost))
      return irregular;
    if (channel->step != 1 || !is_literal(channel->below, 1)) return "the tile's rows are not contiguous in the tensor";
    const auto stays = [&](const Expr& index) { return is_fixed_in_slab(index); };
    if (!std::all_of(element_.indices.begin(), element_.indices.end() - 1, stays) ||
        (channel->modulus.defined() && !(is_whole_slabs(channel->modulus) && is_whole_slabs(channel->origin)))) {
      return formatted("{} neighbouring columns of the tile may lie in different rows or pixels of the tensor", slab_);
    }
    if (!edges_imply_tests()) return "the view ends inside the tensor";

    box_ = {load_.place, element_, outermost};
    const auto moves = [&](const Expr& index) { return uses(index, row()); };
    if (count_if(element_.indices, moves) > 1 || wheel_of(element_.indices[outermost], row())->step != 1) {
      if (std::string why = walk_pixels(outermost); !why.empty()) return why;
    }
    // A box that starts past the first axis's end is all zeros.
    box_.corner.indices[0] = choose(present_, box_.corner.indices[0], shape()[0]);
    for (size_t axis = 1; axis <= last; ++axis) {
      const int64_t harmless = axis < last && !box_.walk.empty() ? box_.walk.lower[axis - 1] : 0;
      box_.corner.indices[axis] = choose(present_, box_.corner.indices[axis], harmless);
    }
    for (Expr& offset : box_.offsets) offset = choose(present_, offset, 0);
    return "";
  }

  // What a view tests.

  /// Outside a view an index is -1. The tests that hold for a whole box or not at all are made at run time.
  void separate_tests() {
    for (Expr& index : element_.indices) {
      for (; index->op == Op::Select && is_literal(index->args[2], -1); index = Expr(index->args[1]))
        add_test(index->args[0]);
    }
    for (Expr& index : element_.indices) index = analyzer_.simplify(index);
  }

  void add_test(const Expr& test) {
    if (test->op == Op::And) {
      for (const Expr& part : test->args) add_test(part);
    } else if (uses(test, row()) || !is_fixed_in_slab(test)) {
      tests_.push_back(test);
    } else {
      present_ = both(present_, test);
      analyzer_.assume(test);
      if (test->op == Op::Less && is_literal(test->args[0], 0)) assume_positive(test->args[1]);
    }
  }

  /// With dynamic extents, "there are pixels" is a test of a product, and says that neither side was clamped.
  void assume_positive(const Expr& value) {
    analyzer_.assume(less(0, value));
    if (value->op == Op::Max && is_literal(value->args[1], 0)) assume_positive(value->args[0]);
    const auto is_count = [&](const Expr& factor) { return analyzer_.range(factor).low >= 0; };
    if (value->op != Op::Mul || !all_of(value->args, is_count)) return;
    for (const Expr& factor : value->args) assume_positive(factor);
  }

  /// TMA pads at the tensor's edges, and nowhere else.
  bool edges_imply_tests() {
    const Analyzer::Scope scope(analyzer_);
    const auto assume_within = [&](const Expr& count, const Expr& unit) {
      analyzer_.assume(both(less_equal(0, count), less(count, shape()[0] * unit)));
    };
    // The first index is a quotient of the number that the view tests.
    const Expr& first = element_.indices[0];
    if (const Optional<Wheel> wheel = wheel_of(first, row()); wheel && wheel->step == 1)
      assume_within(row() + wheel->origin + wheel->rest * wheel->below, wheel->below);
    if (first->op == Op::FloorDiv && analyzer_.proves(less(0, first->args[1])))
      assume_within(first->args[0], first->args[1]);
    analyzer_.assume(is_inside(element_));
    return all_of(tests_, [&](const Expr& test) { return analyzer_.proves(test); });
  }

  // Reading indices.

  Optional<Wheel> wheel_of(const Expr& index, const Variable& counter) {
    Linear rest = to_linear(index);
    const auto turns = [&](const Term& term) { return uses(term.atom, counter); };
    if (count_if(rest.terms, turns) != 1) return std::nullopt;
    const Term term = *find_if(rest.terms, turns);
    Optional<Wheel> wheel = term.atom->variable == counter ? Wheel() : divided_wheel(term.atom, counter);
    if (!wheel || term.coefficient < 1) return std::nullopt;
    wheel->step = term.coefficient;
    wheel->rest = to_expr(rest.add(term.atom, -term.coefficient));
    return wheel;
  }

  /// Of a quotient or a remainder.
  Optional<Wheel> divided_wheel(const Expr& value, const Variable& counter) {
    if (value->op != Op::FloorDiv && value->op != Op::FloorMod) return std::nullopt;
    const Expr& by = value->args[1];
    const Optional<Wheel> inner = wheel_of(value->args[0], counter);
    if (!inner || inner->step != 1 || uses(by, counter) || !analyzer_.proves(less(0, by))) return std::nullopt;
    Expr turns;
    if (inner->modulus.defined()) {
      turns = exact_quotient(inner->modulus, by);
      if (!turns.defined() || !is_literal(inner->rest, 0)) return std::nullopt;
    }
    const Expr origin = inner->origin + inner->rest * inner->below;
    if (value->op == Op::FloorMod) return Wheel{origin, inner->below, by};
    return Wheel{origin, analyzer_.simplify(by * inner->below), turns};
  }

  /// Undefined unless `whole` is seen to be a multiple of `part`.
  Expr exact_quotient(const Expr& whole, const Expr& part) {
    if (is_literal(part))
      return analyzer_.is_multiple(whole, integer_of(part)) ? analyzer_.simplify(floor_div(whole, part)) : Expr();
    if (whole->op == Op::Mul && same(whole->args[1], part)) return whole->args[0];
    const Linear unit = to_linear(part);
    if (unit.is_constant()) return {};
    const Expr times = to_linear(whole).coefficient_of(unit.terms[0].atom) / unit.terms[0].coefficient;
    return are_equal(whole, times * part) ? times : Expr();
  }

  /// Whether each axis that moves does so when those inside it wrap around, and `outermost` never wraps.
  bool rows_count_from(size_t outermost) {
    Expr period = 1;
    Expr origin = 0;
    for (size_t axis = shape().size() - 1; axis-- > outermost;) {
      if (!uses(element_.indices[axis], row())) continue;
      const Optional<Wheel> wheel = wheel_of(element_.indices[axis], row());
      if (!wheel || wheel->modulus.defined() == (axis == outermost) || !are_equal(wheel->below, period)) return false;
      const Expr lead = analyzer_.simplify(wheel->origin - origin);
      if (!is_literal(lead, 0) && !exact_quotient(lead, period).defined()) return false;
      origin = wheel->origin;
      if (axis > outermost) period = analyzer_.simplify(wheel->modulus * period);
    }
    return true;
  }

  bool is_whole_slabs(const Expr& columns) { return analyzer_.is_multiple(columns, slab_); }

  bool is_fixed_in_slab(const Expr& value) {
    if (value->variable == column()) return false;
    if (!uses(value, column())) return true;
    const Optional<Wheel> wheel = divided_wheel(value, column());
    return (wheel && is_whole_slabs(wheel->below) && is_whole_slabs(wheel->origin)) ||
           all_of(value->args, [&](const Expr& arg) { return is_fixed_in_slab(arg); });
  }

  // The im2col mode.

  std::string walk_pixels(size_t outermost) {
    const size_t axes = shape().size() - 2;
    if (axes == 0 || tma_.window_bits == 0 || std::ssize(shape()) > tma_.most_axes ||
        (outermost == 0 && wheel_of(element_.indices[0], row())->step != 1))
      return irregular;
    const int64_t reach = int64_t{1} << (tma_.window_bits / static_cast<int64_t>(axes) - 1);
    box_.row_axis = axes;
    for (size_t axis = 1; axis <= axes; ++axis) {
      const Expr& index = element_.indices[axis];
      const Wheel wheel = uses(index, row()) ? *wheel_of(index, row()) : Wheel{.modulus = 1, .rest = index};
      if (wheel.step > tma_.longest_step) return formatted("the window's stride is over {}", tma_.longest_step);
      const Interval corners = axis > outermost ? wrapping_corners(axis, wheel) : enclosing_corners(axis);
      const auto fits = [&](int64_t corner) { return corner >= -reach && corner < reach; };
      if (!fits(corners.low) || !fits(corners.high))
        return formatted("the first or last window may start over {} pixels from the image's edge", reach - 1);
      // A window starts a whole number of steps from the lower corner.
      const Expr offset = analyzer_.simplify(axis > outermost ? wheel.rest - corners.low
                                                              : floor_mod(wheel.rest - corners.low, wheel.step));
      if (!analyzer_.range(offset).within({0, 2 * reach - 1}))
        return formatted("the window may be over {} pixels across", 2 * reach);
      box_.walk.lower.push_back(corners.low);
      box_.walk.upper.push_back(corners.high);
      box_.walk.steps.push_back(wheel.step);
      box_.offsets.push_back(offset);
      box_.corner.indices[axis] = analyzer_.simplify(index - offset);
    }
    return "";
  }

  /// The corners, from the axis's first and last element, between which there are exactly `modulus` steps. They are
  /// unbounded if they depend on the call.
  Interval wrapping_corners(size_t axis, const Wheel& wheel) {
    const int64_t lower = analyzer_.range(wheel.rest).low;
    if (!Interval::is_bound(lower)) return {};
    const Linear count = to_linear(wheel.modulus);
    Expr span = (wheel.modulus - 1) * wheel.step + 1;
    if (count.is_single(Op::FloorDiv) && is_literal(count.terms[0].atom->args[1], wheel.step))
      span = count.terms[0].atom->args[0] + (count.constant - 1) * wheel.step + 1;
    const Expr upper = analyzer_.simplify(span + lower - shape()[axis]);
    return is_literal(upper) ? Interval{lower, integer_of(upper)} : Interval{};
  }

  /// For an axis that does not wrap within a tile, any corners do that hold all its indices.
  Interval enclosing_corners(size_t axis) {
    const Expr& index = element_.indices[axis];
    const Expr beyond = analyzer_.simplify(index + 1 - shape()[axis]);
    return {std::min<int64_t>(analyzer_.range(index).low, 0),
            analyzer_.proves(less_equal(beyond, 0)) ? 0 : analyzer_.range(beyond).high};
  }

  Analyzer& analyzer_;
  const TileLoad& load_;
  int64_t slab_;
  const CopyAtom& tma_;
  Access element_;              // without the view's tests
  Expr present_ = truth(true);  // those of them that hold for a whole box
  Exprs tests_;                 // the others
  FoundBox box_{};
  std::string obstacle_;
};

/// The widest swizzle, in bytes, with which the load has boxes; 0 if there is none.
inline int64_t swizzle_for_boxes(Analyzer& analyzer, const TileLoad& load, const CopyAtom& tma) {
  if (load.place.size() != 2) return 0;
  const int64_t bytes = bytes_of(load.tile->type);
  int64_t width = widest_swizzle(integer_of(load.tile->shape.back()) * bytes);
  while (width != 0 && !BoxFinder(analyzer, load, width / bytes, tma).obstacle().empty())
    width = widest_swizzle(width / 2);
  return width;
}

}  // namespace tile::detail
