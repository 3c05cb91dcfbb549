// Accesses to fragments whose indices are computed from counters, such as F[i, 2 * j + 1] or F[i, j ^ 1].
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/analysis/fragment_use.hpp"
#include "tile/arith/linear.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/layout/compose.hpp"

namespace tile::detail {

/// The counters of the loops that can be unrolled, so that they may number registers, with their extents.
using ShortLoops = Map<Variable, int64_t>;

inline ShortLoops short_loops(const Block& block) {
  constexpr int64_t most_iterations = 32;
  ShortLoops loops;
  walk(block, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && (loop->kind == LoopKind::Serial || loop->kind == LoopKind::Unrolled) &&
        is_literal(loop->extent) && integer_of(loop->extent) <= most_iterations && !may_jump_out(loop->body))
      loops[loop->variable] = integer_of(loop->extent);
  });
  return loops;
}

/// The digits of a counter that `value` takes, if it is a counter under constant divisions and remainders.
inline Optional<Link> link_of(const Expr& value, const ParallelFor& loop, Link::End to) {
  if (const auto* counter = find_item(loop.variables, value->variable); counter != loop.variables.end()) {
    const auto number = static_cast<int>(counter - loop.variables.begin());
    return Link{{number, 1}, to, integer_of(loop.extents[number])};
  }
  const bool takes_digits = value->op == Op::FloorDiv || value->op == Op::FloorMod || value->op == Op::BitXor;
  if (!takes_digits || !is_literal(value->args[1]) || integer_of(value->args[1]) < 1) return std::nullopt;
  const Optional<Link> link = link_of(value->args[0], loop, to);
  const int64_t by = integer_of(value->args[1]);
  if (!link || (value->op == Op::FloorDiv && by >= link->extent)) return std::nullopt;
  if (value->op == Op::FloorDiv) return Link{{link->from.axis, link->from.stride * by}, to, ceil_div(link->extent, by)};
  return Link{link->from, to, value->op == Op::FloorMod ? std::min(link->extent, by) : link->extent};
}

/// From the loop's axes to the fragment's, for each term of an index that is a run of a counter's digits. These only
/// suggest a layout, which reaches_own_registers must confirm.
inline Links links_of(const Access& access, const ParallelFor& loop) {
  Links links;
  for (int axis = 0; axis < std::ssize(access.indices); ++axis) {
    for (const Term& term : to_linear(access.indices[axis]).terms) {
      const Optional<Link> link = term.coefficient > 0 && term.coefficient < integer_of(access.buffer->shape[axis])
                                      ? link_of(term.atom, loop, {axis, term.coefficient})
                                      : std::nullopt;
      if (link && link->extent > 1) links.push_back(*link);
    }
  }
  return links;
}

/// Evaluates the indices of one access at many points.
class IndexEvaluator {
 public:
  IndexEvaluator(const Access& access, const ParallelFor& loop, const ShortLoops& unrolled)
      : access_(access), counters_(loop.variables) {
    for (const Expr& index : access.indices) {
      walk(index, [&](const Expr& part) {
        possible_ = possible_ && !part->buffer && part->args.size() <= 2 && !is_float(part->type);
        if (!part->variable || find_item(counters_, part->variable) != counters_.end()) return;
        possible_ = possible_ && unrolled.contains(part->variable);
        if (!possible_) return;
        counters_.push_back(part->variable);
        extents_.push_back(unrolled.at(part->variable));
      });
    }
  }

  /// The combinations of the unrolled loops' counters; 0 if an index depends on anything else.
  int64_t cases() const { return possible_ && extents_.size() <= most_loops ? product(extents_) : 0; }

  /// Those counters. The first is the lowest digit of a case.
  List<Variable> unrolled_counters() const { return {counters_.end() - extents_.size(), counters_.end()}; }

  /// Nothing if an index has no value there.
  Optional<List<int64_t>> indices(List<int64_t> values, int64_t which_case) const {
    for (const int64_t extent : extents_) values.push_back(std::exchange(which_case, which_case / extent) % extent);
    List<int64_t> element;
    for (const Expr& index : access_.indices) {
      const std::optional<Bits> value = value_of(index, values);
      if (!value) return std::nullopt;
      element.push_back(as_integer(*value));
    }
    return element;
  }

 private:
  static constexpr size_t most_loops = 4;

  std::optional<Bits> value_of(const Expr& value, const List<int64_t>& values) const {
    if (value->variable) return to_bits(values[find_item(counters_, value->variable) - counters_.begin()]);
    if (value->args.empty()) return value->bits;
    const std::optional<Bits> a = value_of(value->args[0], values);
    const std::optional<Bits> b = value->args.size() > 1 ? value_of(value->args[1], values) : a;
    return a && b ? apply_op(value->op, value->type, value->args[0]->type, *a, *b) : std::nullopt;
  }

  const Access& access_;
  List<Variable> counters_;
  List<int64_t> extents_;
  bool possible_ = true;
};

inline constexpr int64_t most_tried_points = 1 << 18;

inline bool lies_within(const List<int64_t>& coordinate, const List<int64_t>& shape) {
  return std::equal(coordinate.begin(), coordinate.end(), shape.begin(),
                    [](int64_t index, int64_t extent) { return index >= 0 && index < extent; });
}

/// Whether every thread finds its element of each iteration in the register where thread 0 finds its own. For a write,
/// every thread that holds the element must also run the iteration. All points are tried, so any index will do.
inline bool reaches_own_registers(const FragmentUse& use, const ParallelFor& loop, const FragmentLayout& iterations,
                                  const FragmentLayout& held, const ShortLoops& unrolled) {
  const IndexEvaluator indices(use.access, loop, unrolled);
  const int64_t threads = span(iterations.threads);
  const int64_t steps = span(iterations.registers) * indices.cases();
  if (steps <= 0 || steps * threads > most_tried_points || threads != span(held.threads) ||
      (use.writes && replicas(iterations) != replicas(held)))
    return false;
  for (int64_t step = 0; step < steps; ++step) {
    int64_t own_register = 0;
    for (int64_t thread = 0; thread < threads; ++thread) {
      const List<int64_t> at = coordinate_of(iterations, thread, step / indices.cases());
      if (!lies_within(at, iterations.shape)) continue;  // padding
      const Optional<List<int64_t>> element = indices.indices(at, step % indices.cases());
      if (!element || !lies_within(*element, held.shape)) return false;
      if (thread == 0) own_register = linear_offset(held.registers, *element);
      if (*element != coordinate_of(held, thread, own_register)) return false;
    }
  }
  return true;
}

inline bool uses_own_registers(const FragmentUse& use, const ParallelFor& loop, const FragmentLayout& held,
                               const ShortLoops& unrolled) {
  return use.axes ? stays_in_registers(use, loop.layout.value(), held)
                  : reaches_own_registers(use, loop, loop.layout.value(), held, unrolled);
}

}  // namespace tile::detail
