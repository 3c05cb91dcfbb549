// What the vectoriser works on: a thread's statements, run for a few independent iterations. Each of those is a lane of
// its vectors, which is not a lane of a warp. Code that is no such loop has one lane.
#pragma once

#include "tile/analysis/vector_access.hpp"
#include "tile/ir/rename.hpp"
#include "tile/ops/copy.hpp"

namespace tile::detail {

/// What the vectoriser may assume of memory, and which packed instructions the GPU has.
struct VectorFacts {
  bool aligned = false;
  BufferSet written;  // the tensors that any thread of the launch writes, and the tiles that the region in hand does
  bool vectors = false;
  bool vector_atomics = false;
  bool float8_pairs = false;
  bool nibble_pairs = false;
};

struct Lanes {
  Variable variable;
  int64_t count = 1;

  /// `body` once for each lane, in order.
  Block each(Block body) const {
    if (count == 1 || body.empty()) return substitute(body, {{variable, 0}});
    return {For{variable, count, std::move(body), LoopKind::Unrolled}};
  }
};

inline bool adds_in_vectors(DType type) { return type == DType::Float || is_float16(type); }

inline bool is_in_memory(const Buffer& buffer) {
  return buffer->scope == Scope::Global || buffer->scope == Scope::Shared;
}

inline bool touches_memory(const Block& block) {
  bool found = false;
  for_accesses(block, [&](const Access& access, Use) { found = found || is_in_memory(access.buffer); });
  return found;
}

/// One lane's statements, split into the Lets that can go before all lanes and the rest.
class LaneBody {
 public:
  /// A lone lane gains nothing by hoisting a load, which could then join no other. It hoists only those for indices.
  LaneBody(const Block& body, const Lanes& lanes) : lane_(lanes.variable), written_(effects_of(body).written) {
    const Set<Variable> for_indices = lanes.count == 1 ? names_for_indices(body) : Set<Variable>();
    for (const Stmt& stmt : body) {
      const auto* let = stmt.as<Let>();
      const bool hoisted = let != nullptr && is_invariant(let->value) &&
                           (lanes.count > 1 || !let->value->reads_memory || for_indices.contains(let->variable));
      (hoisted ? invariant_ : per_lane_).push_back(stmt);
      if (hoisted) continue;
      walk({stmt}, [&](const Stmt& inner) {
        inner_.insert_all(bound_by(inner));
        if (const auto* allocate = inner.as<Allocate>()) written_.insert(allocate->buffer);
      });
    }
  }

  const Block& invariant() const { return invariant_; }
  const Block& per_lane() const { return per_lane_; }

  /// Whether `value` is the same in every lane, and before and after the statements.
  bool is_invariant(const Expr& value) const { return !uses(value, lane_) && is_known_ahead(value); }
  /// Whether it can be computed before the statements, given the lane.
  bool is_known_ahead(const Expr& value) const {
    if (value->variable) return !inner_.contains(value->variable);
    return !(value->buffer && overlaps(written_, value->buffer)) &&
           all_of(value->args, [&](const Expr& arg) { return is_known_ahead(arg); });
  }

 private:
  /// The variables on which the indices of the block's accesses to memory depend.
  static Set<Variable> names_for_indices(const Block& body) {
    Set<Variable> names;
    const auto add = [&](const Expr& value) { walk(value, [&](const Expr& part) { names.insert(part->variable); }); };
    for_accesses(body, [&](const Access& access, Use) {
      for (const Expr& index : is_in_memory(access.buffer) ? access.indices : Exprs()) add(index);
    });
    for (size_t i = body.size(); i-- > 0;) {
      if (const auto* let = body[i].as<Let>(); let != nullptr && names.contains(let->variable)) add(let->value);
    }
    return names;
  }

  Variable lane_;
  BufferSet written_;
  Set<Variable> inner_;
  Block invariant_;
  Block per_lane_;
};

/// The elements that the lanes of one access reach, where those lie in one row: `base` plus a constant for each lane.
///
///   X[t, 16 * r + 2 * lane + 1]     base X[t, 16 * r], offset 2 * lane + 1, offsets 1, 3, 5, 7
struct Footprint {
  Access base;
  Expr offset;
  List<int64_t> offsets;

  int64_t low() const { return *std::min_element(offsets.begin(), offsets.end()); }
  int64_t high() const { return *std::max_element(offsets.begin(), offsets.end()); }

  /// The analyzer must know the lane's range.
  static Optional<Footprint> of(Analyzer& analyzer, Access access, const Lanes& lanes) {
    if (access.indices.empty() || !is_literal(strides_of(access.buffer).back(), 1)) return std::nullopt;
    for (Expr& index : access.indices) index = analyzer.simplify(index);
    const Linear last = to_linear(access.indices.back());
    if (last.constant < INT32_MIN || last.constant > INT32_MAX) return std::nullopt;
    Linear fixed;
    Linear moving{last.constant};
    for (const Term& term : last.terms) (uses(term.atom, lanes.variable) ? moving : fixed).terms.push_back(term);
    access.indices.back() = to_expr(fixed);
    if (any_of(access.indices, [&](const Expr& index) { return uses(index, lanes.variable); })) return std::nullopt;
    Footprint found{std::move(access), to_expr(moving), {}};
    for (int64_t lane = 0; lane < lanes.count; ++lane) {
      const Expr offset = analyzer.simplify(substitute(found.offset, {{lanes.variable, lane}}));
      if (!is_literal(offset) || integer_of(offset) < INT32_MIN || integer_of(offset) > INT32_MAX) return std::nullopt;
      found.offsets.push_back(integer_of(offset));
    }
    return found;
  }
};

/// Whether two accesses by one lane may be to the same element.
inline bool may_meet(const Access& a, const Access& b) {
  if (a.buffer != b.buffer) return may_share_memory(a.buffer, b.buffer);
  for (size_t axis = 0; axis < a.indices.size(); ++axis) {
    const Linear gap = difference(to_linear(a.indices[axis]), to_linear(b.indices[axis]));
    if (gap.is_constant() && gap.constant != 0 && !a.indices[axis]->reads_memory) return false;
  }
  return true;
}

}  // namespace tile::detail
