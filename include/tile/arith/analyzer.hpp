// The analyzer: proves facts about indices, and simplifies expressions with them.
#pragma once

#include "tile/arith/interval.hpp"
#include "tile/arith/linear.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

/// What is known about integers at one point of a kernel: ranges, divisibility and linear inequalities.
///
/// Index arithmetic is taken not to overflow, as in C++. Floats are only folded, never reassociated. Nothing is
/// recorded about a value that reads memory, since a store could change it.
class Analyzer {
 public:
  /// Forgets, when it ends, everything learnt during its life.
  class Scope {
   public:
    explicit Scope(Analyzer& analyzer)
        : analyzer_(analyzer), known_(analyzer.history_.size()), facts_(analyzer.facts_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      for (; analyzer_.history_.size() > known_; analyzer_.history_.pop_back()) {
        List<Known>& versions = *analyzer_.known_.find(analyzer_.history_.back());
        versions.pop_back();
        if (versions.empty()) analyzer_.known_.erase(analyzer_.history_.back());
      }
      analyzer_.facts_.resize(facts_);
    }

   private:
    Analyzer& analyzer_;
    size_t known_;
    size_t facts_;
  };

  Analyzer() = default;
  Analyzer(const Analyzer&) = delete;
  Analyzer(Analyzer&&) = default;

  /// 0 <= variable < extent.
  TILE_API void bind_range(const Variable& variable, const Expr& extent);
  /// variable == value.
  TILE_API void bind_value(const Variable& variable, const Expr& value);
  TILE_API void assume(const Expr& condition, bool holds = true);

  /// An expression with the same value wherever the facts hold.
  TILE_API Expr simplify(const Expr& value);
  bool proves(const Expr& condition) { return is_literal(simplify(condition), 1); }
  /// Holds every value that `value` can take. It is tightest for a simplified expression.
  TILE_API Interval range(const Expr& value) const;
  /// A number that divides every value of an index; 0 if it is always zero.
  TILE_API int64_t divisor(const Expr& value) const;
  bool is_multiple(const Expr& value, int64_t step) { return divisor(simplify(value)) % step == 0; }

 private:
  struct Known {
    Interval range;
    int64_t divisor = 1;
    Expr alias{};
  };
  // analyzer_impl.hpp
  TILE_API Known known(const Expr& atom) const;
  TILE_API void learn(const Expr& atom, const Known& more);
  TILE_API void assume_simplified(const Expr& condition, bool holds);
  TILE_API void assume_non_negative(Linear value);
  TILE_API bool proves_non_negative(const Linear& value) const;
  TILE_API Interval range(const Linear& value) const;
  TILE_API Interval range_of_operation(const Expr& value) const;
  TILE_API int64_t divisor(const Term& term) const;

  // simplify_impl.hpp
  TILE_API Linear linearize(const Expr& value);
  TILE_API Linear linearize_binary(Op op, const Linear& a, const Linear& b) const;
  TILE_API Optional<Linear> with_constant_operand(Op op, const Linear& a, int64_t b) const;
  TILE_API Linear atom(const Expr& value) const;
  TILE_API Linear divide(const Linear& value, int64_t by) const;
  TILE_API Linear remainder(const Linear& value, int64_t by) const;
  TILE_API int64_t split_off_small(const Linear& value, int64_t by, Linear& large, Linear& small) const;
  TILE_API Linear recombine(Linear value) const;
  TILE_API Expr simplify_operation(const Expr& value);
  TILE_API Expr simplify_lazy(const Expr& value);
  TILE_API Expr simplify_comparison(Op op, const Expr& a, const Expr& b);

  Map<Expr, List<Known>, ByStructure> known_;  // per atom, the latest last
  Exprs history_;                              // the atoms, in the order in which they were learnt about
  List<Linear> facts_;                         // each is at least zero
};

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/arith/analyzer_impl.hpp"
#include "tile/arith/simplify_impl.hpp"
#endif
