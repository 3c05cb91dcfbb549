// Forward substitution through the names and tiles of a loop's body.
#pragma once

#include "tile/backend/c/gemm/gemm_operand.hpp"

namespace tile::detail::cpu {

/// What a statement of a loop's body reads, as expressions of the loop's counter and of what the loop leaves alone.
class Unwinder {
 public:
  /// `before` is what an iteration runs before that statement.
  Unwinder(const Block& body, Block before)
      : before_(std::move(before)), inner_(variables_bound_in(body)), changed_(effects_of(body).written) {
    walk(body, [&](const Stmt& stmt) {
      if (stmt.is<Allocate>()) changed_.insert(stmt.as<Allocate>()->buffer);
    });
  }

  /// `value` with the loop's names and tiles replaced by what they hold. Undefined if one of them is not known.
  Expr unwound(const Expr& value) const { return unwound(value, before_.size()); }

 private:
  static constexpr int largest_expression = 256;

  Expr unwound(const Expr& value, size_t position) const {
    if (value->variable) return inner_.contains(value->variable) ? named(value->variable, position) : value;
    Exprs args;
    for (const Expr& arg : value->args) {
      if (!args.emplace_back(unwound(arg, position)).defined()) return {};
    }
    const Expr result = value->buffer && overlaps(changed_, value->buffer) ? stored(value->buffer, args, position)
                        : args.empty()                                     ? value
                                                                           : with_args(value, args);
    return result.defined() && result->size <= largest_expression ? result : Expr();
  }

  Expr named(const Variable& variable, size_t position) const {
    while (position-- > 0) {
      const auto* let = before_[position].as<Let>();
      if (let != nullptr && let->variable == variable) return unwound(let->value, position);
    }
    return {};
  }

  /// An element of `tile`, if one loop filled it all. Fusion may have given that loop other work.
  Expr stored(const Buffer& tile, const Exprs& at, size_t position) const {
    const auto writes = [&](const Stmt& stmt) { return effects_of({stmt}).written.contains(tile); };
    while (position > 0 && !writes(before_[position - 1])) --position;
    const auto* found = position > 0 ? before_[position - 1].as<ParallelFor>() : nullptr;
    if (found == nullptr || tile->scope == Scope::Global || count_if(found->body, writes) != 1) return {};
    ParallelFor filler = *found;
    while (!writes(filler.body.back())) filler.body.pop_back();
    BufferSet beside = effects_of(filler.body).written;
    beside.erase(tile);
    filler.body.erase_if([&](const Stmt& stmt) { return !stmt.is<Let>() && !writes(stmt); });
    Optional<Matrix> matrix = matrix_stored_by(filler, tile, tile->type);
    if (!matrix || overlaps(beside, buffers_read_by(matrix->value))) return {};
    matrix->value = unwound(matrix->value, position - 1);
    return matrix->value.defined() ? matrix->at(at[0], at[1]) : Expr();
  }

  Block before_;
  Set<Variable> inner_;
  BufferSet changed_;
};

}  // namespace tile::detail::cpu
