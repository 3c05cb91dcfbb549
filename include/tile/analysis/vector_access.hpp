// When the lanes of a vector can share one memory access.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/arith/context.hpp"
#include "tile/ir/region.hpp"

namespace tile::detail {

/// The access at lane 0, if each next lane is the next element in memory.
inline Optional<Access> contiguous_start(Analyzer& analyzer, Access access, const Variable& lane) {
  if (access.indices.empty() || !is_literal(strides_of(access.buffer).back(), 1)) return std::nullopt;
  access.indices.back() = access.indices.back() - lane;
  for (Expr& index : access.indices) {
    index = analyzer.simplify(index);
    if (uses(index, lane)) return std::nullopt;
  }
  return access;
}

/// How many elements, up to `limit` and 16 bytes, one aligned access at `start` can move. Swizzles keep 16-byte pieces
/// whole, so the row-major offset answers for every layout.
inline int64_t aligned_count(Analyzer& analyzer, const Access& start, int64_t limit, bool aligned_tensors) {
  if (start.buffer->scope == Scope::Global && !aligned_tensors) return 1;
  const int64_t multiple = analyzer.divisor(analyzer.simplify(offset_of(start)));
  return power_of_two_factor(multiple, std::min(limit, widest_access_bytes / bytes_of(start.buffer->type)));
}

/// Whether an access of `count` elements lies either all inside its tensor or all outside.
inline bool never_straddles(Analyzer& analyzer, const Access& start, int64_t count) {
  return analyzer.is_multiple(start.indices.back(), count) && analyzer.is_multiple(start.buffer->shape.back(), count);
}

/// One iteration's statements, split into those that are the same in every lane and the rest.
class LaneBody {
 public:
  LaneBody(const Block& body, const Variable& lane) : written_(effects_of(body).written), varying_{lane} {
    for (const Stmt& stmt : body) {
      const auto* let = stmt.as<Let>();
      const bool hoisted = let != nullptr && is_invariant(let->value);
      (hoisted ? invariant_ : per_lane_).push_back(stmt);
      if (let != nullptr && !hoisted) varying_.insert(let->variable);
      if (const auto* atomic = stmt.as<Atomic>(); atomic != nullptr && atomic->result) varying_.insert(atomic->result);
      if (contains<MemoryFence>({stmt})) fenced_ = true;
      if (const auto* allocate = stmt.as<Allocate>()) written_.insert(allocate->buffer);
    }
  }

  const Block& invariant() const { return invariant_; }
  const Block& per_lane() const { return per_lane_; }

  /// The only statement per lane, if that is a branch which all lanes take alike.
  const Branch* common_branch() const {
    const auto* branch = per_lane_.size() == 1 ? per_lane_[0].as<Branch>() : nullptr;
    return branch != nullptr && is_invariant(branch->condition) ? branch : nullptr;
  }

  /// Whether `value` is the same in every lane, and before and after the statements.
  bool is_invariant(const Expr& value) const {
    if (value->variable) return !varying_.contains(value->variable);
    return !(value->buffer && (fenced_ || overlaps(written_, value->buffer))) && is_invariant(value->args);
  }
  bool is_invariant(const Exprs& values) const {
    return all_of(values, [&](const Expr& value) { return is_invariant(value); });
  }

 private:
  BufferSet written_;
  bool fenced_ = false;  // no later load may move to the front
  Set<Variable> varying_;
  Block invariant_;
  Block per_lane_;
};

}  // namespace tile::detail
