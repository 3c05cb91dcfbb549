// Turns what the author assumes of loaded values into arithmetic, from which every later pass can derive it again.
#pragma once

#include <bit>

#include "tile/arith/context.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

class AssumptionUser {
 public:
  explicit AssumptionUser(const Function& function) : analyzer_(analyzer_for(function)) {
    for (const Parameter& parameter : function.parameters) given_.insert(parameter.scalar);
  }

  Block without_assumptions(Block block) {
    const Analyzer::Scope scope(analyzer_);
    Block result;
    for (size_t position = 0; position < block.size(); ++position) {
      const Stmt stmt = block[position];
      if (const auto* let = stmt.as<Let>()) given_.insert(let->variable);
      if (!stmt.is<Assume>()) {
        result.push_back(map_blocks(stmt, [&](const Block& inner) { return without_assumptions(inner); }));
        continue;
      }
      Block lets;
      const Bindings refined = refine(widened(stmt.as<Assume>()->condition), lets);
      append(result, located(lets, stmt.location()));
      for (size_t later = position + 1; later < block.size() && !refined.empty(); ++later)
        block[later] = substitute(Block{block[later]}, refined)[0];
    }
    return result;
  }

 private:
  static bool fits_an_index(DType type) { return is_integer(type) && type != DType::UInt64; }

  static bool takes_low_bits(const Expr& value) {
    return value->op == Op::Mod && is_literal(value->args[1]) && value->args[1]->bits <= INT32_MAX &&
           std::has_single_bit(value->args[1]->bits);
  }

  /// The analyzer reasons about indices. Comparisons and remainders of narrower integers give the same as those.
  static Expr widened(const Expr& value) {
    if (value->op == Op::And) return map_args(value, widened);
    // An address keeps its low bits as an index.
    if (value->op == Op::Equal && value->args[0]->type == DType::UInt64 && is_literal(value->args[1], 0) &&
        takes_low_bits(value->args[0]))
      return equal(floor_mod(cast_to(index_type, value->args[0]->args[0]), integer_of(value->args[0]->args[1])), 0);
    if (is_comparison(value->op) && fits_an_index(value->args[0]->type))
      return binary(value->op, widened(value->args[0]), widened(value->args[1]));
    if (!fits_an_index(value->type)) return value;
    if (value->op == Op::Mod || value->op == Op::FloorMod)
      return binary(value->op, widened(value->args[0]), widened(value->args[1]));
    return cast_to(index_type, value);
  }

  Bindings refine(const Expr& condition, Block& lets) {
    Set<Variable> subjects;
    walk(condition, [&](const Expr& part) {
      if (part->variable && given_.contains(part->variable) && is_integer(part->type)) subjects.insert(part->variable);
    });
    Bindings refined;
    for (const Variable& subject : subjects) {
      const Expr old = cast_to(index_type, subject);
      const auto [range, step] = known_if(condition, old);
      Expr value = old;
      if (range.low > analyzer_.range(old).low) value = maximum(value, range.low);
      if (range.high < analyzer_.range(old).high) value = minimum(value, range.high);
      if (step > 1) value = floor_div(value, step) * step;
      if (same(value, old)) continue;
      const Variable name = make_variable(subject->name);
      lets.emplace_back(Let{name, value});
      analyzer_.bind_value(name, value);
      given_.insert(name);
      refined[subject] = cast_to(subject->type, name);
    }
    return refined;
  }

  /// The range of `value`, and a divisor of it.
  std::pair<Interval, int64_t> known_if(const Expr& condition, const Expr& value) {
    const Analyzer::Scope scope(analyzer_);
    analyzer_.assume(condition);
    return {analyzer_.range(value), analyzer_.divisor(value)};
  }

  Analyzer analyzer_;
  Set<Variable> given_;  // named values and Scalars, as opposed to counters and extents
};

/// Leaves no Assume. An integer with assumed constant bounds or a divisor is replaced by one that has them whatever the
/// data are, and that equals it if the assumption holds. So no pass can move a use of the fact to where it is false.
///
///   let n = A[0];  assumed(n % 8 == 0);  copy(X[n +: 64], ...)     becomes     let m = n / 8 * 8;  copy(X[m +: 64],
///   ...)
struct UseAssumptions {
  static constexpr Contract contract{.name = "use_assumptions", .needs = Form::Specialized};

  static Function run(Function function) {
    if (contains<Assume>(function.body)) function.body = AssumptionUser(function).without_assumptions(function.body);
    return function;
  }
};

}  // namespace tile::detail
