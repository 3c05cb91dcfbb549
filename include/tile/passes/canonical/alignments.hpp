// What divides a Var that changes. One that starts at 0 and only ever grows by 64 keeps the rows that it points to
// aligned, but the analyzer knows nothing of what is loaded from a Var.
#pragma once

#include <bit>

#include "tile/arith/analyzer.hpp"
#include "tile/passes/canonical/variables.hpp"

namespace tile::detail {

/// Finds the low bits that are zero in every value of each integer Var. Overflow does not change those.
class VarAlignments {
 public:
  VarAlignments(const Analyzer& analyzer, const Block& body) : analyzer_(analyzer), body_(body) {
    walk(body, [&](const Stmt& stmt) {
      if (const Store* assignment = as_assignment(stmt)) vars_[assignment->target.buffer] = enough;
    });
    // It starts from the best case, so that a Var that is computed from itself keeps what its first value has.
    for (bool changed = !vars_.empty(); std::exchange(changed, false);) {
      walk(body, [&](const Stmt& stmt) {
        if (const auto* let = stmt.as<Let>()) names_[let->variable] = zeros_of(let->value);
        for_own_accesses(stmt, [&](const Access& access, Use use) {
          int* known = is_write(use) ? vars_.find(access.buffer) : nullptr;
          const int stored = known != nullptr && stmt.is<Store>() ? zeros_of(stmt.as<Store>()->value) : 0;
          if (known != nullptr && stored < *known) *known = stored, changed = true;
        });
      });
    }
  }

  /// The body with each read of such a Var as a multiple.
  Block made_visible() const {
    Block body = body_;
    for (const auto& [var, zeros] : vars_) {
      const int64_t step = int64_t{1} << zeros;
      if (step > 1)
        body = with_reads_replaced(body, var,
                                   cast_to(var->type, floor_div(cast_to(index_type, load({var})), step) * step));
    }
    return body;
  }

 private:
  static constexpr int enough = 7;  // for the widest swizzle of bytes

  int zeros_of(const Expr& value) const {
    if (!is_integer(value->type)) return 0;
    if (is_literal(value)) return std::min(std::countr_zero(value->bits), enough);
    const auto of = [&](size_t arg) { return zeros_of(value->args[arg]); };
    switch (value->op) {
      case Op::Load: return vars_.contains(value->buffer) ? vars_.at(value->buffer) : 0;
      case Op::Cast: return of(0);
      case Op::Add:
      case Op::Sub:
      case Op::Min:
      case Op::Max: return std::min(of(0), of(1));
      case Op::Select: return std::min(of(1), of(2));
      case Op::Mul: return std::min(of(0) + of(1), enough);
      default: break;
    }
    if (value->variable && names_.contains(value->variable)) return names_.at(value->variable);
    return value->type == index_type ? std::min(std::countr_zero(to_bits(analyzer_.divisor(value))), enough) : 0;
  }

  const Analyzer& analyzer_;
  const Block& body_;
  Map<Buffer, int> vars_;
  Map<Variable, int> names_;
};

}  // namespace tile::detail
